"""Turns logs into facts, and the rules' claims about those facts into a report. It imports no torch.

`sources` gives text, `cleaning` gives lines, `reading` drives the parsers and gives a `facts.Log`, `ranking` asks the
rules and finds the root, `merging` joins saved reports to it, and `explaining.explain` does it all.
"""

"""Turns logs into facts. It imports no torch.

`sources` gives text, `cleaning` gives lines, `reading` drives the parsers and gives a `Log`, and `inputs` does it all.
"""

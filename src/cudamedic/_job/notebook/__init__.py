"""Runs a notebook as a job, with no kernel and no IPython."""

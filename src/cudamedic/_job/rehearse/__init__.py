"""Joins the probe to an executor in a rehearsal, and makes the trials of `fit` and `fix`."""

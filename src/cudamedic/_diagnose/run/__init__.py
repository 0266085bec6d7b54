"""Turns a run's facts into a report: the findings, the verdict, and what the run could not see."""

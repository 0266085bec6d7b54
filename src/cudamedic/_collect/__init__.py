"""Runs in the command, and gives facts: of a job, a log or a machine. It judges nothing."""

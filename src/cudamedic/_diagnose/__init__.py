"""Turns facts into findings, verdicts and proposed edits. It runs nothing."""

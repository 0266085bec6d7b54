"""Cuts the loops that would run for days."""

"""Finds the largest settings that fit a card, and measures remedies, by rehearsing a job many times."""

"""Rehearses a job many times, to find the settings that fit or a patch that works."""

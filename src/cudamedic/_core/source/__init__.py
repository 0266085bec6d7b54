"""Reads the user's source files and notebooks."""

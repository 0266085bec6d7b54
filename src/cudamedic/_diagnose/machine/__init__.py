"""Gives the verdict on a machine."""

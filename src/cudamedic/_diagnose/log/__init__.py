"""Gives the verdict on logs and saved reports."""

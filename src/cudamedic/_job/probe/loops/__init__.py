"""Follows the job's loops and loaders."""

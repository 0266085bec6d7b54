"""Starts and supervises a job, and gathers what its processes recorded. It never imports torch."""

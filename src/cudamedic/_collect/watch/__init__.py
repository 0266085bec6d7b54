"""Watches a job on real GPUs: from outside as `watch` does, or from within its own process."""

"""Runs in the user's Python, as `_cudamedic`. It uses only the standard library and torch, and imports relatively."""

"""Tries the edits that a cause proposes, and keeps those that another rehearsal confirms."""

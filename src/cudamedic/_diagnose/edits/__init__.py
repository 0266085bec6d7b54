"""The tools with which a cause's `patch.py` reads the user's code, and proposes edits to it."""

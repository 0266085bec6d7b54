"""The tools with which a cause's `patch.py` reads the user's code, and proposes edits to it."""

from .code import Code
from .edits import Candidate, Edit
from .fault import Fault

__all__ = ["Candidate", "Code", "Edit", "Fault"]

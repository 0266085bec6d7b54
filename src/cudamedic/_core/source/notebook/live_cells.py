"""Tells which cell of a live kernel a file stands for. IPython compiles each cell under a made-up file name."""

import re
import sys

_NUMBERED = re.compile(r"<ipython-input-(\d+)-")


def number_of(file: str) -> int | None:
    """The `In [n]` of the cell, or None for any other file."""
    if found := _NUMBERED.match(file):
        return int(found[1])
    get_shell = getattr(sys.modules.get("IPython.core.getipython"), "get_ipython", lambda: None)
    # ipykernel names a cell's file by a hash of its text. IPython keeps this map for its own tracebacks.
    numbers = getattr(getattr(get_shell(), "compile", None), "_filename_map", None)
    return numbers.get(file) if isinstance(numbers, dict) else None

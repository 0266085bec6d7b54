"""Reads notebooks.

As a job, a notebook is one Python file that exists only in memory, under the notebook's own path, so whatever reads a
script's source reads across its cells.
"""

import re
import sys

RUNNER = "_cudamedic._job.notebook"  # `python -m RUNNER notebook.ipynb ARGS...`, in a target's environment
SHELL = "__shell__"  # the name among the builtins of what runs the magics
_NUMBERED = re.compile(r"<ipython-input-(\d+)-")


def is_notebook(file: str) -> bool:
    return file.lower().endswith(".ipynb")


def being_run() -> bool:
    """Whether this process was started to run a notebook."""
    return sys.orig_argv[1:3] == ["-m", RUNNER]


def live_cell_number(file: str) -> int | None:
    """The `In [n]` of a live kernel's cell, which IPython compiles under a made-up name; None for any other file."""
    if found := _NUMBERED.match(file):
        return int(found[1])
    get_shell = getattr(sys.modules.get("IPython.core.getipython"), "get_ipython", lambda: None)
    # ipykernel names a cell's file by a hash of its text. IPython keeps this map for its own tracebacks.
    numbers = getattr(getattr(get_shell(), "compile", None), "_filename_map", None)
    return numbers.get(file) if isinstance(numbers, dict) else None

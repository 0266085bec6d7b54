"""Reads notebooks.

As a job, a notebook is one Python file that exists only in memory, under the notebook's own path, so whatever reads a
script's source reads across its cells.
"""

import sys

RUNNER = "_cudamedic._job.notebook"  # `python -m RUNNER notebook.ipynb ARGS...`, in a target's environment
SHELL = "__shell__"  # the name among the builtins of what runs the magics


def is_notebook(file: str) -> bool:
    return file.lower().endswith(".ipynb")


def being_run() -> bool:
    """Whether this process was started to run a notebook."""
    return sys.orig_argv[1:3] == ["-m", RUNNER]

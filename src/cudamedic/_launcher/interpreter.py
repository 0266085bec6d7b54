"""Finds the Python that runs the job, and checks that it can."""

import os
import re
import shutil
import subprocess
import sys

from .._errors import MisuseError

_LOOKUP_SECONDS = 30
# Finding a package does not import it, so this takes milliseconds. It runs under any Python 3.
_LOOKUP = """
import importlib.util, sys
print("cudamedic", sys.version_info >= (3, 10), *[importlib.util.find_spec(name) is not None for name in sys.argv[1:]])
"""


def choose_python(python: str | None) -> str:
    return find_python(python) if python else sys.executable


def find_python(python: str) -> str:
    found = shutil.which(python)
    if found is None:
        raise MisuseError(f"--python {python}: no such program")
    return os.path.abspath(found)  # not resolved: a virtual environment's Python is a link


def check_interpreter(interpreter: str, module: str = "") -> None:
    names = ["torch", *filter(None, [module.partition(".")[0]])]
    try:
        done = subprocess.run(
            [interpreter, "-c", _LOOKUP, *names], capture_output=True, timeout=_LOOKUP_SECONDS, stdin=subprocess.DEVNULL
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MisuseError(f"cannot run {interpreter}: {error}") from None
    answer = re.search(r"^cudamedic((?: True| False)+)$", done.stdout.decode(errors="replace"), re.MULTILINE)
    is_recent, has_torch, *has_module = [word == "True" for word in answer[1].split()] if answer else [False, False]
    if not is_recent:
        raise MisuseError(f"{interpreter} is not Python 3.10 or later")
    if not has_torch:
        raise MisuseError(f"{interpreter} has no torch: run `pip install torch`, or name another Python with --python")
    if not all(has_module):
        raise MisuseError(f"no module named {module} for {interpreter}")

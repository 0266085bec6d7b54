"""Finds the Python that runs the job, and checks that it can.

Blind spot: an environment that only a tool knows of (Poetry's, Hatch's, a Jupyter kernel's) is found once it is active.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from ..._core.errors import MisuseError

_LOOKUP_SECONDS = 30
# Finding a package does not import it, so this takes milliseconds. It runs under any Python 3.
_LOOKUP = """
import importlib.util, sys
torch, *others = map(importlib.util.find_spec, sys.argv[1:])
print("cudamedic", sys.version_info >= (3, 10), bool(torch and torch.loader and torch.origin), *map(bool, others))
"""
_PROJECT_ENVIRONMENTS = (".venv", "venv")


@dataclass(frozen=True)
class PythonChoice:
    python: str
    source: str = ""
    """Where it was found, for people. Empty if that goes without saying: it was named, or it is cudamedic's own."""
    is_final: bool = False
    """The user has activated it, so another Python's torch would not be the job's."""


@dataclass(frozen=True)
class _Contents:
    is_recent: bool = False
    has_torch: bool = False
    has_module: bool = True


def make_choice(python: str | None) -> PythonChoice:
    """The one that was named; or cudamedic's own, if it has torch; or else the user's, as after `pipx install`."""
    if python is not None:
        return PythonChoice(find_python(python))
    if "torch" in sys.modules or ((torch := importlib.util.find_spec("torch")) and torch.origin):
        return PythonChoice(sys.executable)
    usable = (choice for choice in _candidates() if choice.is_final or _has_torch(choice))
    return next(usable, PythonChoice(sys.executable))


def find_python(python: str) -> str:
    """`python` is a program, or the folder of an environment."""
    found = shutil.which(python) or _python_in(python)
    if found is None:
        problem = "this folder holds no Python environment" if os.path.isdir(python) else "no such program"
        raise MisuseError(f"--python {python}: {problem}")
    return os.path.abspath(found)  # not resolved: a virtual environment's Python is a link


def check_interpreter(interpreter: str, module: str = "") -> None:
    contents = _look_into(interpreter, module)
    if not contents.is_recent:
        raise MisuseError(f"{interpreter} is not Python 3.10 or later")
    if not contents.has_torch:
        raise MisuseError(
            f"{interpreter} has no torch: activate the job's environment, name its Python with --python, "
            "or run `pip install torch`"
        )
    if not contents.has_module:
        raise MisuseError(f"no module named {module} for {interpreter}")


def _candidates() -> Iterator[PythonChoice]:
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        prefix = os.environ.get(variable, "")
        if (python := _python_in(prefix)) and not os.path.samefile(prefix, sys.prefix):
            # conda activates its base environment in every shell, which says nothing of the job.
            is_base = variable == "CONDA_PREFIX" and os.environ.get("CONDA_DEFAULT_ENV") == "base"
            yield PythonChoice(python, f"the active environment, {variable}", is_final=not is_base)
    for name in ("python", "python3"):
        if python := shutil.which(name):
            yield PythonChoice(os.path.abspath(python), f"`{name}` on PATH")
    for folder in _PROJECT_ENVIRONMENTS:
        if python := _python_in(folder):
            yield PythonChoice(python, f"this folder's {folder}")


def _python_in(prefix: str) -> str | None:
    names = ("Scripts/python.exe", "python.exe") if os.name == "nt" else ("bin/python", "bin/python3")
    paths = [os.path.abspath(os.path.join(prefix, name)) for name in names if prefix]
    return next(filter(shutil.which, paths), None)


def _has_torch(choice: PythonChoice) -> bool:
    try:
        return _look_into(choice.python, "").has_torch
    except MisuseError:
        return False


def _look_into(interpreter: str, module: str) -> _Contents:
    names = ["torch", *filter(None, [module.partition(".")[0]])]
    command = [interpreter, "-B", "-c", _LOOKUP, *names]  # -B: nothing is written into the user's environment
    try:
        done = subprocess.run(command, capture_output=True, timeout=_LOOKUP_SECONDS, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise MisuseError(f"cannot run {interpreter}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise MisuseError(f"cannot run {interpreter}: no answer in {_LOOKUP_SECONDS} seconds") from None
    answer = re.search(r"^cudamedic((?: True| False)+)\r?$", done.stdout.decode(errors="replace"), re.MULTILINE)
    return _Contents(*(word == "True" for word in answer[1].split())) if answer else _Contents()

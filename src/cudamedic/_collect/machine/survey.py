"""Gathers all the facts of this machine."""

import os
import re
from collections.abc import Mapping

from ..._core.facts.machine import LibraryFolder
from ..._core.facts.machine_survey import Survey
from .host import read_host, with_holders_named
from .mask import confirmed, read_mask
from .nvml import read_driver
from .toolkit import read_toolkit
from .torch_check import try_torch

_LIBRARY = re.compile(r"(lib(?:cuda|cudart|cudnn|cublas|cusparse|cupti|nccl|nvJitLink|nvrtc|torch))(?:Lt|_\w+)?\.so")
_END_OF_ENTRY = re.compile(r"/(?:lib|lib64|[a-z0-9_]+-linux-gnu)(?=/+[^/]+/[^/])")
_STARTS_AT_ROOT = re.compile(r"/(?:usr|opt|home|root)/")


def survey_machine(python: str, step_seconds: float) -> Survey:
    """`python` is the interpreter whose torch is examined; `step_seconds` limits each step of the trial."""
    variables = dict(os.environ)
    driver = read_driver()  # before the trial, whose own memory must not count
    mask = read_mask(variables, driver.gpus)
    interpreter, trial = try_torch(python, variables, driver.gpus, mask, step_seconds)
    host = read_host(variables)  # after it, since starting CUDA makes /dev/nvidia-uvm
    return Survey(
        host,
        with_holders_named(driver, host),
        mask=confirmed(mask, driver.gpus, trial.devices),
        python=interpreter,
        trial=trial,
        toolkit=read_toolkit(variables, host.system),
        library_path=read_library_path(variables),
    )


def read_library_path(variables: Mapping[str, str]) -> tuple[LibraryFolder, ...]:
    """What each entry of LD_LIBRARY_PATH holds. That is only a risk; the trial shows what is really loaded."""
    text = variables.get("LD_LIBRARY_PATH")
    return tuple(map(_folder, text.split(":"))) if text else ()


def _folder(path: str) -> LibraryFolder:
    try:
        names = os.listdir(path or os.curdir)  # to the loader, an empty entry is the current folder
    except FileNotFoundError:
        return LibraryFolder(path, fused=_unfuse(path))
    except OSError:
        return LibraryFolder(path)
    return LibraryFolder(path, tuple(sorted({match[1] for match in map(_LIBRARY.match, names) if match})))


def _unfuse(path: str) -> tuple[str, str] | None:
    """`lib64$LD_LIBRARY_PATH`, with no colon, leaves one library folder with a whole path after it."""
    for match in _END_OF_ENTRY.finditer(path):
        first, second = path[: match.end()], "/" + path[match.end() :].lstrip("/")
        if os.path.isdir(second) or _STARTS_AT_ROOT.match(second):
            return first, second
    return None

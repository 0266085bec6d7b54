"""Looks at the machine before the job starts. It imports no torch and opens no context."""

import json
from collections.abc import Mapping

from ..._core.facts.machine import Driver, Interpreter, Toolkit, Torch, TorchCheck
from ..._core.facts.machine_survey import Survey
from ..._core.hardware.releases import architectures_of, parse_version
from ..machine.host import read_host
from ..machine.mask import read_mask
from ..system import output_of

_SECONDS = 10
_READ_VERSION = """
import importlib.util, json, os, runpy
folder = os.path.dirname(importlib.util.find_spec("torch").origin)
about = runpy.run_path(os.path.join(folder, "version.py"))
is_wheel = os.path.isdir(os.path.join(os.path.dirname(folder), "nvidia"))
print(json.dumps([folder, is_wheel, *map(about.get, ("__version__", "cuda", "hip"))]))
"""


def quick_survey(python: str | None, driver: Driver, variables: Mapping[str, str]) -> Survey:
    """`python` is the job's, if that is known."""
    host, mask = read_host(variables), read_mask(variables, driver.gpus)
    interpreter = Interpreter(python or "python", "", "pip", has_torch=True)
    trial = TorchCheck(_torch(python, host.is_arm) if python else None)
    return Survey(host, driver, mask, interpreter, trial, Toolkit(), library_path=())


def _torch(python: str, is_on_arm: bool) -> Torch | None:
    said = output_of([python, "-B", "-c", _READ_VERSION], _SECONDS)
    try:
        folder, is_wheel, version, cuda, rocm = json.loads(said.splitlines()[-1])
    except (ValueError, IndexError):
        return None
    runtime = parse_version(cuda) if cuda else None
    # The table is of the official wheels, and a build from conda or from source may serve other cards.
    architectures = architectures_of(version, runtime, arm=is_on_arm) if runtime and is_wheel else ()
    return Torch(version, folder, runtime, rocm, architectures)

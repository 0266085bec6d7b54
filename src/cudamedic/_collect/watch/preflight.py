"""Warns of a full, masked or unsupported GPU before the job starts. It imports no torch and opens no context."""

import dataclasses
import json
import subprocess
from collections.abc import Mapping, Sequence

from ..._core.facts.machine import Driver, Interpreter, Toolkit, Torch, Trial
from ..._core.facts.machine_survey import Survey
from ..._core.findings import Finding
from ..._core.hardware.releases import architectures_of, parse_version
from ..._diagnose import causes
from ..._diagnose.causes.shared.machine_wording import is_arm
from ..machine.host import read_host
from ..machine.mask import read_mask

# These need no trial.
_CAUSES = (
    "cpu-only-build",
    "driver-missing",
    "driver-library-mismatch",
    "no-visible-devices",
    "device-busy",
    "arch-unsupported",
    "oom-occupied",
)
_SECONDS = 10
_READ_VERSION = """
import importlib.util, json, os, runpy
folder = os.path.dirname(importlib.util.find_spec("torch").origin)
about = runpy.run_path(os.path.join(folder, "version.py"))
is_wheel = os.path.isdir(os.path.join(os.path.dirname(folder), "nvidia"))
print(json.dumps([folder, is_wheel, *map(about.get, ("__version__", "cuda", "hip"))]))
"""


def warnings(python: str | None, driver: Driver, variables: Mapping[str, str]) -> Sequence[Finding]:
    """`python` is the job's, if that is known."""
    interpreter = Interpreter(python or "python", "", "pip", has_torch=True)
    survey = Survey(
        read_host(variables), driver, read_mask(variables, driver.gpus), interpreter, Trial(), Toolkit(), ()
    )
    survey = dataclasses.replace(survey, trial=Trial(_torch(python, is_arm(survey)) if python else None))
    rules = causes.rules("on_machine")
    found = filter(None, (rules[cause](survey) for cause in _CAUSES))
    # The job may yet choose other GPUs, or use none.
    return [dataclasses.replace(finding, severity="warning") for finding in found]


def _torch(python: str, is_on_arm: bool) -> Torch | None:
    try:
        done = subprocess.run(
            [python, "-B", "-c", _READ_VERSION], capture_output=True, timeout=_SECONDS, stdin=subprocess.DEVNULL
        )
        folder, is_wheel, version, cuda, rocm = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        return None
    runtime = parse_version(cuda) if cuda else None
    # The table is of the official wheels, and a build from conda or from source may serve other cards.
    architectures = architectures_of(version, runtime, arm=is_on_arm) if runtime and is_wheel else ()
    return Torch(version, folder, runtime, rocm, architectures)

"""Lends a command virtual GPUs, and does nothing more, short of letting it take the last of this machine's RAM."""

import contextlib
import os
from pathlib import Path

import psutil

from ..._core.errors import CannotRunError
from ..._core.hardware.machine import REFUSAL_VARIABLE, Machine, driver_environment
from . import signals
from .scratch import scratch_folder
from .target import Target
from .watchdog import Watchdog

_ADVICE = "`emulate` keeps the GPUs' values in RAM, so use more of it or smaller tensors, or try `cudamedic rehearse`"


def emulate(target: Target, machine: Machine) -> int:
    """The command's exit code as a shell gives it: 128 and the signal's number, if one killed it.

    Raises CannotRunError if the command was ended for lack of host memory.
    """
    watchdog = Watchdog()
    with scratch_folder() as folder, signals.Forwarder() as forwarder:
        refusal = folder / "refusal"
        environment = driver_environment(machine, folder, target.environment(os.environ))
        job = forwarder.start(target.command, {**environment, REFUSAL_VARIABLE: str(refusal)})
        while not signals.wait(job, forwarder, watchdog.pause_seconds):
            if shortage := _first_line(refusal) or watchdog.shortage():
                _kill_with_descendants(job.pid)
                job.wait()
                break
        else:
            shortage = _first_line(refusal)
    if shortage:
        raise CannotRunError(f"{shortage}; {_ADVICE}")
    return job.returncode if job.returncode >= 0 else 128 - job.returncode


def _first_line(file: Path) -> str:
    try:
        return file.read_text(errors="replace").partition("\n")[0]
    except OSError:
        return ""


def _kill_with_descendants(pid: int) -> None:
    """Parents go first, so that none starts a child anew, or complains of its loss."""
    family = []
    with contextlib.suppress(psutil.Error):
        family.append(psutil.Process(pid))
        family += family[0].children(recursive=True)
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.kill()

"""Lends a command virtual GPUs, and does nothing more, short of letting it take the last of this machine's RAM."""

import os

from ..._core.errors import CannotRunError
from ..._core.hardware.machine import REFUSAL_VARIABLE, Machine, driver_environment
from ..system import family_of, kill, read_text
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
            if shortage := read_text(refusal) or watchdog.shortage():
                kill(family_of(job.pid))  # parents first, so that none starts a child anew, or complains of its loss
                job.wait()
                break
        else:
            shortage = read_text(refusal)
    if shortage:
        raise CannotRunError(f"{shortage.splitlines()[0]}; {_ADVICE}")
    return job.returncode if job.returncode >= 0 else 128 - job.returncode

"""Lends a command virtual GPUs, and does nothing more."""

import math
import os

from .._virtual.machine import Machine, driver_environment
from . import signals
from .scratch import scratch_folder
from .target import Target


def emulate(target: Target, machine: Machine) -> int:
    """The command's exit code as a shell gives it: 128 and the signal's number, if one killed it."""
    with scratch_folder() as folder, signals.Forwarder() as forwarder:
        job = signals.start(target.command, driver_environment(machine, folder, target.environment(os.environ)))
        signals.wait(job, forwarder, math.inf)
    return job.returncode if job.returncode >= 0 else 128 - job.returncode

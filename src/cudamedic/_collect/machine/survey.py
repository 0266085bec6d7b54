"""Gathers all the facts of this machine."""

import os

from ..._core.facts.machine_survey import Survey
from .host import read_host, with_holders_named
from .library_path import read_library_path
from .mask import confirmed, read_mask
from .nvml import read_driver
from .toolkit import read_toolkit
from .torch_check import try_torch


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

"""Leaves out, in replay, the ranges that torch marks for a profiler. Each costs as much as a replayed operator."""

from torch.autograd.profiler import record_function

from ...._core.patching import Function, replace
from ... import private_torch
from ...probe.work_meter import Meter

RELAYS_ERRORS = True  # see _core/patching.py


def install(meter: Meter) -> None:
    def enter(original: Function, annotation: record_function) -> record_function:
        annotation.run_callbacks_on_exit = not meter.is_replaying or private_torch.is_profiling()
        return original(annotation) if annotation.run_callbacks_on_exit else annotation

    replace(record_function, "__enter__", enter)

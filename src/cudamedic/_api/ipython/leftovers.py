"""Finds the GPU memory that a kernel holds where no variable shows it: in the last traceback, and in old outputs."""

import contextlib
import gc
import inspect
import re
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ..._core.source.notebook import live_cell_number
from ..._core.tracebacks import chain, entries
from ..._job.probe import frames

_OUTPUT = re.compile(r"_{1,3}|_\d+|_oh|Out")
_LAST_ERROR = ("last_type", "last_value", "last_traceback", "last_exc")


@dataclass(frozen=True)
class HeldMemory:
    allocated_bytes: int = 0
    variables: tuple[tuple[str, int], ...] = ()  # the largest first
    traceback_bytes: int = 0  # what nothing else holds
    traceback_cell: int | None = None
    output_bytes: int = 0  # what no variable holds
    output_cells: tuple[int, ...] = ()


def allocated_bytes() -> int:
    """On all GPUs. It neither imports torch nor starts CUDA."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return 0
    return sum(map(cuda.memory_allocated, range(cuda.device_count())))


def traceback_reaches_gpu() -> bool:
    """Quick, since it does not ask what else holds the same tensors."""
    if not _failed_frames() or not allocated_bytes():
        return False
    from .reach import Reach

    return Reach().new_bytes(_traceback_roots()) > 0


def measure(shell: Any) -> HeldMemory:
    total_bytes = allocated_bytes()
    if not total_bytes:
        return HeldMemory()
    from .reach import Reach

    reach = Reach()
    outputs = dict(shell.user_ns.get("_oh", {}))
    shown = set(map(id, outputs.values()))
    names = [
        (name, value)
        for name, value in list(shell.user_ns.items())
        if not (_OUTPUT.fullmatch(name) and (id(value) in shown or name in ("_oh", "Out")))
    ]
    variables = [(name, size) for name, value in names if (size := reach.new_bytes([value]))]
    by_cell = {number: size for number, value in outputs.items() if (size := reach.new_bytes([value]))}
    numbers = (live_cell_number(frame.f_code.co_filename) for frame in _failed_frames())
    return HeldMemory(
        total_bytes,
        tuple(sorted(variables, key=lambda pair: -pair[1])),
        reach.new_bytes(_traceback_roots()),
        next(filter(None, numbers), None),
        sum(by_cell.values()),
        tuple(sorted(by_cell, key=lambda number: -by_cell[number])),
    )


def free(shell: Any) -> None:
    """Drops the last traceback, and the outputs that hold GPU memory."""
    while numbers := measure(shell).output_cells:  # another output may hold the same tensors
        for number in numbers:
            _forget_output(shell, shell.user_ns["_oh"][number])
    for frame in _failed_frames():  # so that whatever else keeps the exception keeps no variable by it
        with contextlib.suppress(RuntimeError):  # one that is still running
            frame.clear()
            frames.variables(frame)  # which drops the copy that showing the traceback made
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = shell.last_execution_result = None
    gc.collect()
    if cuda := sys.modules.get("torch.cuda"):
        cuda.empty_cache()


def _forget_output(shell: Any, value: object) -> None:
    """`%reset out` is not enough: IPython 9 keeps the last three values among its hidden names."""
    for names in (shell.user_ns["_oh"], shell.user_ns, shell.user_ns_hidden, vars(shell.displayhook)):
        for name in [name for name, other in names.items() if other is value]:
            if isinstance(name, str) and not name.strip("_"):
                names[name] = ""
            else:
                del names[name]


def _failed_frames() -> list[FrameType]:
    error = getattr(sys, "last_value", None)
    return [entry.tb_frame for link in chain(error) for entry in entries(link)] if error is not None else []


def _traceback_roots() -> list[object]:
    functions = (frame for frame in _failed_frames() if frame.f_code.co_flags & inspect.CO_OPTIMIZED)
    return [value for frame in functions for value in frames.variables(frame).values()]

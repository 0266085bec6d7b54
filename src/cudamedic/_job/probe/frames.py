"""Tells the user's own frames from those of libraries."""

import functools
import inspect
import itertools
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from ..._core import wording
from ..._core.facts import Place
from ..._core.facts.context import RunningExpression
from ..._core.source import syntax
from ..._core.tracebacks import is_ours, runs_library
from ..._core.tracebacks import package as package
from ..._core.tracebacks import upwards as upwards

Position = tuple[FrameType, int]  # a frame, and the line that it was at

FROM_LOADER = "_cudamedic_from_loader"  # marks an exception that was raised in giving a batch, if not by torch


class _UserFiles(dict[str, bool]):
    """A cache, since every operator asks about several frames."""

    def __missing__(self, file: str) -> bool:
        self[file] = syntax.is_users_file(file)
        return self[file]


is_users = _UserFiles()
_expressions: dict[
    tuple[int, int], tuple[RunningExpression, CodeType]
] = {}  # the code is kept, so that its id stays its own


def is_torch(frame: FrameType) -> bool:
    return package(frame) == "torch"


def outside_torch(frame: FrameType) -> Iterator[FrameType]:
    """From `frame` upwards, those of the user and of other libraries."""
    return (each for each in upwards(frame) if not is_torch(each) and not is_ours(each.f_code.co_filename))


def is_in_loader(frame: FrameType) -> bool:
    return any(str(each.f_globals.get("__name__")).startswith("torch.utils.data") for each in upwards(frame))


def instruction_of(frame: FrameType) -> tuple[Hashable, int]:
    """By its place in the source, since rewritten code has some expressions twice. Python 3.10 has only offsets."""
    expression = expression_of(frame)
    return (expression, 0) if expression.start else (id(frame.f_code), frame.f_lasti)


def expression_of(frame: FrameType) -> RunningExpression:
    code, instruction = frame.f_code, frame.f_lasti
    if (found := _expressions.get((id(code), instruction))) is None:
        found = _expressions[id(code), instruction] = expression_at(code, instruction, frame.f_lineno), code
    return found[0]


def expression_at(code: CodeType, instruction: int, line: int | None) -> RunningExpression:
    file = code.co_filename
    positions = itertools.islice(getattr(code, "co_positions", tuple)(), max(instruction, 0) // 2, None)
    first_line, last_line, first_column, last_column = next(positions, (None,) * 4)
    if first_line is None or last_line is None or first_column is None or last_column is None:
        return RunningExpression(file, line or code.co_firstlineno)
    return RunningExpression(file, line or first_line, (first_line, first_column), (last_line, last_column))


def main_frame() -> FrameType | None:
    """For when the main thread waits. Otherwise see threads.py."""
    return sys._current_frames().get(threading.main_thread().ident or 0)


def works_for_main_thread(frames: list[FrameType]) -> bool:
    """Whether these are the frames of autograd's thread, or of one of DataParallel's."""
    if threading.get_ident() == threading.main_thread().ident:
        return False
    return not runs_library(frames[-1], "threading", "Thread._bootstrap") or any(is_replica(frame) for frame in frames)


def is_replica(frame: FrameType) -> bool:
    return runs_library(frame, "torch.nn.parallel.parallel_apply", "parallel_apply") and is_closure(frame)


def current() -> list[Position]:
    """This thread's frames, outermost first, under those of the main thread if that waits for this one.

    Ours are left out: a caller's own frame would make a cycle, which keeps the job's variables alive.
    """
    frames = list(upwards(sys._getframe(1)))
    if works_for_main_thread(frames):
        frames += upwards(main_frame())
    return [(frame, frame.f_lineno) for frame in reversed(frames) if not is_ours(frame.f_code.co_filename)]


def variables(frame: FrameType) -> dict[str, Any]:
    """A frame's local variables. Before Python 3.13 the frame keeps a copy, which would keep tensors alive."""
    found = dict(frame.f_locals)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        frame.f_locals.clear()
    return found


def look_up(frame: FrameType, dotted_name: str) -> Any:
    """The value of `a.b.c` in a frame, or None. It runs none of the job's code."""
    first, *attributes = dotted_name.split(".")
    value = variables(frame).get(first, frame.f_globals.get(first))
    for attribute in attributes:
        own = inspect.getattr_static(value, "_parameters", None) is not None and vars(value)
        registries = [own.get(name, {}) for name in ("_parameters", "_buffers", "_modules")] if own else []
        registered = (registry[attribute] for registry in registries if attribute in registry)
        value = next(registered, inspect.getattr_static(value, attribute, None))
    return value


def place_of(frame: FrameType, line: int) -> Place:
    return syntax.place(frame.f_code.co_filename, line, frame.f_code.co_name)


def line_of(frame: FrameType) -> syntax.Line:
    return frame.f_code.co_filename, frame.f_lineno


@functools.cache
def shown(line: syntax.Line) -> str:
    return wording.at(syntax.place(*line))


def shown_at(frame: FrameType) -> str:
    return shown(line_of(frame))


def user_places(positions: Iterable[Position]) -> tuple[Place, ...]:
    return tuple(place_of(frame, line) for frame, line in positions if is_users[frame.f_code.co_filename])


def library_line(positions: Sequence[Position]) -> Place | None:
    """The innermost line of an installed package other than torch, unless one of the user's lies within it."""
    for frame, line in reversed(positions):
        file = frame.f_code.co_filename
        if is_users[file]:
            return None
        if not (is_torch(frame) or is_ours(file) or package(frame) in sys.stdlib_module_names or file.startswith("<")):
            return place_of(frame, line)
    return None


def user_line(frame: FrameType | None) -> tuple[str, int] | None:
    """The innermost of the user's lines from `frame` upwards. Quick, and reads no source."""
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users[file]:
            return file, frame.f_lineno or frame.f_code.co_firstlineno  # some instructions have no line
        frame = frame.f_back
    return None


def here() -> Place | None:
    line = user_line(sys._getframe(1)) or user_line(main_frame())
    return line and syntax.place(*line)


def runs_forward(frame: FrameType) -> bool:
    return runs_library(frame, "torch.nn.modules.module", "Module._call_impl") and not is_closure(frame)


def runs_optimizer(frame: FrameType) -> bool:
    return runs_library(frame, "torch.optim.optimizer", "Optimizer.profile_hook_step")


def runs_backward(frame: FrameType) -> bool:
    return runs_library(frame, "torch.autograd.graph", "_engine_run_backward")


def is_closure(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_NESTED)

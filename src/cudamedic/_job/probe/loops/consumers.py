"""Finds what takes the items of a DataLoader, or of a loop that yields, and so whether it may end early."""

import ast
import dis
import enum
import functools
import inspect
import sys
from types import FrameType

from ...._core.source import syntax
from ...._core.tracebacks import is_ours
from .. import frames
from .cut_policy import Pace

_ITERATING = {dis.opmap[name] for name in ("FOR_ITER", "SEND", "YIELD_FROM") if name in dis.opmap}


class Taker(enum.Enum):
    LOOP = enum.auto()  # a `for` loop, or a library's training loop
    RESTARTER = enum.auto()  # the user's `next`, with a new pass when one ends
    COUNTER = enum.auto()  # the user's `next`, which counts on every item


def find_taker(feeder: Pace) -> Taker:
    """Also introduces `feeder` to the loop that it feeds, and to the others that are zipped with it."""
    consumer: Pace | None = None
    restarts = is_in_expression = False
    for frame in frames.upwards(sys._getframe(2)):
        code = frame.f_code
        is_generator = code.co_flags & inspect.CO_GENERATOR
        if frames.is_users[code.co_filename]:
            if code.co_code[frame.f_lasti] not in _ITERATING:
                if is_in_expression and not _calls_next(*_line(frame)):  # as in `sum(f(x) for x in loader)`
                    break
                return Taker.RESTARTER if restarts or _survives_end(*_line(frame)) else Taker.COUNTER
            is_in_expression = code.co_name == "<genexpr>"
            restarts = restarts or bool(is_generator and _is_in_endless_loop(*_line(frame)))
        elif is_ours(code.co_filename) and not is_generator and code.co_name != "__next__":
            continue  # around a loader's `__next__`
        elif consumer is None and code.co_name == "__next__":
            found = frames.look_up(frame, "self.pace")
            consumer = found if isinstance(found, Pace) and found is not feeder else None
        if not is_generator and code.co_name != "__next__":
            break
    if consumer is not None:
        consumer.note_feeder(feeder)
    return Taker.LOOP


def _line(frame: FrameType) -> tuple[str, int]:
    return frame.f_code.co_filename, frame.f_lineno


@functools.cache
def _calls_next(file: str, line: int) -> bool:
    nodes = (node for statement in syntax.enclosing(file, line)[-1:] for node in syntax.own_expressions(statement))
    return any(isinstance(node, ast.Name) and node.id == "next" for node in nodes)


@functools.cache
def _survives_end(file: str, line: int) -> bool:
    tries = [block for block in syntax.enclosing(file, line) if isinstance(block, ast.Try)]
    kinds = [handler.type for block in tries[-1:] for handler in block.handlers]
    return any(kind is None or "StopIteration" in ast.unparse(kind) for kind in kinds)


@functools.cache
def _is_in_endless_loop(file: str, line: int) -> bool:
    blocks = syntax.enclosing(file, line)
    return any(isinstance(block, ast.While) and isinstance(block.test, ast.Constant) for block in blocks)

"""Reads where the job's threads are, while they run on.

Whoever holds a frame keeps its variables alive after its function has returned, and with them the job's tensors. So
the frames are fetched, read and dropped within one call of C, in which no other thread can run.
"""

import itertools
import operator
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType

from .frames import is_users

Stack = list[tuple[CodeType, int | None]]  # with the line that each is at, the innermost first


def stack_of(thread: int | None) -> Stack:
    """Empty if that thread has ended."""
    innermost = map(operator.methodcaller("get", thread), _running())
    upwards = itertools.accumulate(itertools.chain(innermost, itertools.repeat("f_back")), getattr)
    return list(map(operator.attrgetter("f_code", "f_lineno"), itertools.takewhile(operator.truth, upwards)))


def main_stack() -> Stack:
    return stack_of(threading.main_thread().ident)


def stacks(*, but_this: bool) -> list[Stack]:
    threads = set(itertools.chain.from_iterable(_running()))
    return [stack_of(thread) for thread in threads if not (but_this and thread == threading.get_ident())]


def users_line(stack: Stack) -> tuple[str, int] | None:
    """The innermost."""
    lines = ((code.co_filename, line or code.co_firstlineno) for code, line in stack if is_users[code.co_filename])
    return next(lines, None)


def _running() -> Iterator[dict[int, FrameType]]:
    """Not before it is asked for."""
    return itertools.starmap(sys._current_frames, [()])

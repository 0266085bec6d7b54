"""Finds the files of libraries that may pick a loop's data or draw its random numbers, and has them watched too.

It follows the calls that the loop makes, until many have shown nothing new. Python has only two places for such
functions, and replay needs one, so it is blind under a debugger, a profiler or a tool for coverage.
"""

import itertools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ...._core.tracebacks import is_ours
from ...operators.dynamo import uncompiled
from ...probe import frames
from ...probe.loops.library_picks import hook_picks
from ...probe.loops.pick_hooks import PICKS
from .holdings import held_by

_CALLS_TO_FOLLOW = 300_000  # about a hundred steps of a trainer, and a fifth of a second
_WATCHED_FROM_OUTSIDE = {"torch", "numpy", "pandas", *sys.stdlib_module_names}


class LibraryFinder:
    def __init__(self, hear_call: Callable[[FrameType], None]) -> None:
        """That is given the first call of each function."""
        self._hear_call = hear_call
        self._seen: dict[int, CodeType] = {}  # the code is kept, so that its id stays its own
        self._files: set[str] = set()
        self._unhooked: set[str] = set()
        self._calls_left = 0
        self._trace = self._note_call
        self.is_blind = False

    def start(self) -> None:
        self._calls_left = _CALLS_TO_FOLLOW
        self.is_blind = sys.gettrace() not in (None, self._trace) or sys.getprofile() is not None
        if not self.is_blind:
            sys.settrace(self._trace)

    def stop(self) -> None:
        if sys.gettrace() is self._trace:
            sys.settrace(None)

    def hook_new_files(self) -> bool:
        """Whether there were any, whose calls have so far gone unwatched."""
        files, self._unhooked = self._unhooked, set()
        hook_picks(files)
        return bool(files)

    @uncompiled
    def _note_call(self, frame: FrameType, _event: str, _argument: Any) -> None:
        code = frame.f_code
        if id(code) not in self._seen:
            self._seen[id(code)] = code
            self._hear_call(frame)
            if code.co_filename not in self._files and _may_pick(frame):
                self._files.add(code.co_filename)
                self._unhooked.add(code.co_filename)
                self._calls_left = _CALLS_TO_FOLLOW
        self._calls_left -= 1
        if self._calls_left <= 0:
            self.stop()


def _may_pick(frame: FrameType) -> bool:
    code = frame.f_code
    is_distribution = str(frame.f_globals.get("__name__")).startswith("torch.distributions.")
    is_watched = frames.package(frame) in _WATCHED_FROM_OUTSIDE and not is_distribution
    if is_watched or frames.is_users[code.co_filename] or is_ours(code.co_filename):
        return False
    callers = itertools.takewhile(lambda each: not frames.is_users[each.f_code.co_filename], frames.upwards(frame))
    if frames.is_in_loader(frame) or any(each.f_code.co_filename.startswith("<frozen importlib") for each in callers):
        return False
    # Python writes `f_locals` back after a trace function, so `frames.variables`, which empties it, will not do.
    return any(map(PICKS.fullmatch, code.co_names)) or next(held_by(frame, frame.f_locals), None) is not None

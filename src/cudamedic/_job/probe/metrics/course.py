"""How much a healthy run would have learnt by now. It goes by counts, so that all ranks agree."""

import ast
import math
import sys
from types import CodeType, FrameType
from typing import Any

from torch.optim import Optimizer

from ...._core.patching import before
from ...._core.source import syntax
from ...._core.tracebacks import is_ours
from .. import events, frames
from ..loops.iterators import Loops

_FIRST_STEPS = 20
_MOST_STEPS = 1e8
_STEPS_BETWEEN_LOOKS = 256
_STEPS_BETWEEN_SHARES = 8


class Course:
    def __init__(self, loops: Loops) -> None:
        self._loops = loops
        self.steps = 0
        self.will_train = False
        self._share_done = 0.0
        self._trainers: set[tuple[int, CodeType]] = set()  # the frames of libraries that took the latest steps

    def install(self) -> None:
        before(Optimizer, "__init__", self._note_optimizer)
        events.before_training_backward(self._note_step)

    def _note_optimizer(self, *_: Any, **__: Any) -> None:
        self.will_train = True

    def _note_step(self) -> None:
        if self.steps % _STEPS_BETWEEN_LOOKS == 0:
            self._trainers = {(id(each), each.f_code) for each in _training_frames() if _is_library(each)}
        self.steps += 1
        self.will_train = True
        is_due = self.steps < _STEPS_BETWEEN_LOOKS or self.steps % _STEPS_BETWEEN_SHARES == 0
        if is_due and (share := self._loops.meter.share_done()) < 1:
            self._share_done = max(self._share_done, share)

    def learnt(self) -> float:
        """From 0 towards 1. The steps alone keep it rising through a second stage, or a loop of unknown length."""
        by_steps = math.log1p(self.steps / _FIRST_STEPS) / math.log1p(_MOST_STEPS / _FIRST_STEPS)
        return (self._share_done + by_steps) / 2

    def has_ended(self) -> bool:
        """Whether the job has left all that it trained in, so that what it measures now is its result."""
        steps = self._loops.steps()
        if not self.steps or any(steps > loop.first_steps for loop in self._loops.running):
            return False
        is_in_trainer = any((id(each), each.f_code) in self._trainers for each in frames.upwards(sys._getframe()))
        return not is_in_trainer and self._loops.meter.share_done() == 1


def _training_frames() -> list[FrameType]:
    """Up to the user's outermost loop, if there is one: what calls that, as Hydra does, trains nothing."""
    stack = list(frames.upwards(sys._getframe(1)))  # with this frame it would be a cycle, and keep the loss alive
    own = [position for position, frame in enumerate(stack) if frames.is_users[frame.f_code.co_filename]]
    looping = [position for position in own if _is_in_loop(stack[position])]
    return stack[: max(looping or own, default=len(stack))]


def _is_in_loop(frame: FrameType) -> bool:
    blocks = syntax.enclosing(frame.f_code.co_filename, frame.f_lineno)
    return any(isinstance(block, (ast.For, ast.While)) for block in blocks)


def _is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_python = frames.package(frame) in sys.stdlib_module_names
    return not (frames.is_users[file] or is_ours(file) or is_python or frames.is_torch(frame))

"""Counts how far the job has got: its steps, its validations and its checkpoints."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..._core.facts.progress import EarlyExit, LoopLength, Progress
from ..._core.import_hooks import when_imported
from ..._core.patching import before
from ..._core.source import syntax
from .. import extensions
from . import events, frames
from .loops import untaken_branches
from .loops.iterators import Loop, Loops
from .loops.loaders import Loaders
from .loops.passes import Pass
from .rehearsal_pace import RehearsalPace

_HALF_WAY_STEPS = 2000  # in training of no known length
_WAITING_SECONDS = 20.0
_MAX_PLACES = 20
_PASSES_IN_A_STEP = 4  # at most
_OFTEN = 8
_CALLS_IN_AN_EPISODE = 32  # at least, with no step between them


@dataclass
class _Evaluated:
    """The calls of one model outside training."""

    passes: int = 0  # the backward ones before the latest
    in_a_row: int = 0
    close_calls: int = 0  # those that came within a few steps of another
    validations: int = 0  # that began long after another call


class StepCounter:
    def __init__(self, loops: Loops, loaders: Loaders) -> None:
        self._loops = loops
        self._loaders = loaders
        self._meter = loops.meter
        self.on_step: Callable[[], None] = lambda: None
        self._backward_passes, self._calls = [0, 0], [0, 0]  # those that were rehearsed, and replayed
        self._replays_seen = 0
        self.optimizer_steps = self._evaluations = 0
        self.has_optimizer = False
        self._trained: set[type] = set()  # by class, so that a model's average, or its copy for the next fold, counts
        self._evaluated: dict[int, _Evaluated] = defaultdict(_Evaluated)
        self._validated_at = self._saved_at = 0  # in backward passes
        self._checkpoints = 0
        self._has_finished_training = False
        self._early_exits: list[EarlyExit] = []
        self._lengths: dict[tuple[str, int], int] = {}
        self._pace = RehearsalPace()
        self._last_active = time.monotonic(), 0

    def install(self) -> None:
        events.step_ended.append(self._note_backward)
        register_optimizer_step_post_hook(self._note_optimizer)
        before(torch.optim.Optimizer, "add_param_group", lambda *_a, **_k: setattr(self, "has_optimizer", True))
        before(torch, "save", self._note_checkpoint)
        when_imported("safetensors.torch", lambda module: before(module, "save_file", self._note_checkpoint))
        self._loops.steps = self.steps
        self._loops.on_close.append(self._note_end_of_loop)
        self._loops.on_jump.append(lambda loop, _count: self._pace.note_jump(loop, self.steps()))
        self._loaders.on_end.append(self._note_end_of_pass)
        extensions.note_validation = self._note_validation
        self._meter.share_done = self._share_done

    def steps(self) -> int:
        return (sum(self._backward_passes) or sum(self._calls)) + self._meter.jumped_steps

    def _has_replayed(self) -> bool:
        seen, self._replays_seen = self._replays_seen, self._meter.replays
        return self._replays_seen > seen

    def _note_backward(self) -> None:
        if not any(self._backward_passes):  # until now, calls were counted
            for loop in self._loops.running:
                loop.first_steps = loop.steps_at_head = 0
        self._backward_passes[self._has_replayed()] += 1
        self._has_finished_training = False
        self.on_step()

    def note_call(self, model: nn.Module) -> None:
        """Of a model with weights, once it has ended."""
        passes = sum(self._backward_passes)
        if not passes:
            self._calls[self._has_replayed()] += 1
        is_training = model.training and torch.is_grad_enabled()
        if is_training and type(model) not in self._trained:
            self._trained.update(type(each) for each in model.modules() if each.training)
        elif not is_training and type(model) in self._trained:
            self._note_evaluation(id(model), passes)
        self.on_step()

    def _note_evaluation(self, model_id: int, passes: int) -> None:
        """A teacher, a target network or a policy is called in the same way, but once in every few steps.

        While an agent explores, its policy is seldom called. Those calls are taken back once it is known for one.
        """
        calls, counted = self._evaluated[model_id], self._evaluations
        gap, calls.passes = passes - calls.passes, passes
        calls.in_a_row = 1 if gap else calls.in_a_row + 1
        if 0 < gap <= _PASSES_IN_A_STEP:
            calls.close_calls += 1
            self._evaluations -= calls.validations if calls.close_calls == _OFTEN else 0
        elif passes > self._validated_at + 1 and (calls.close_calls < _OFTEN or calls.in_a_row == _CALLS_IN_AN_EPISODE):
            self._note_validation()
            calls.validations += self._evaluations - counted if gap else 0

    def _note_end_of_pass(self, this: Pass) -> None:
        """One that only evaluates is a validation, however few steps have come before it."""
        passes = sum(self._backward_passes)
        if this.loop.first_steps == self.steps() and any(each.passes == passes for each in self._evaluated.values()):
            self._note_validation()

    def _note_validation(self) -> None:
        if (passes := sum(self._backward_passes)) > self._validated_at:
            self._evaluations, self._validated_at = self._evaluations + 1, passes

    def _note_optimizer(self, *_: Any) -> None:
        self.optimizer_steps += 1

    def _note_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """The files that are saved after one step make one checkpoint."""
        paths = (each for each in (*args[1:2], *kwargs.values()) if isinstance(each, (str, os.PathLike)))
        self._meter.saved_files.extend(os.path.abspath(each) for each in paths)
        if (passes := sum(self._backward_passes)) > self._saved_at:
            self._checkpoints, self._saved_at = self._checkpoints + 1, passes

    def _note_end_of_loop(self, loop: Loop, frame: Any) -> None:
        self._note_length(loop)
        if frame is None or not any(self._backward_passes) or self.steps() == loop.first_steps:
            return
        self._has_finished_training = not any(other.site in self._loops.gpu_sites for other in self._loops.running)
        if not self._meter.placeholder_reads or len(self._early_exits) >= _MAX_PLACES:
            return
        place = frames.here() or syntax.place(*loop.site[:2])  # `-m package` has no line of the user's
        if library := self._loops.in_libraries.get(loop.site[:2]):
            with contextlib.suppress(AttributeError):  # another release keeps it elsewhere
                if library.has_stopped_early and library.has_stopped_early(frame):
                    self._early_exits.append(EarlyExit(place, self.steps(), is_by_metric=True))
        elif loop.position < (loop.length or 0) and _is_leaving(place.file, place.line):
            self._early_exits.append(EarlyExit(place, self.steps(), is_by_metric=False))

    def _note_length(self, loop: Loop) -> None:
        if self._meter.peers and loop.length is not None and self._meter.collectives > loop.first_collective:
            self._lengths[loop.site[:2]] = loop.length

    def _share_done(self) -> float:
        if not any(self._backward_passes) or self._has_finished_training:
            return float(self._has_finished_training)
        steps, left = self.steps(), self._loops.steps_left()
        return steps / (steps + (_HALF_WAY_STEPS if left is None else left))

    def progress(self) -> Progress:
        now, left = time.monotonic(), self._loops.steps_left()
        counts = self._backward_passes if any(self._backward_passes) else self._calls
        if self._last_active[1] != self._meter.operators:
            self._last_active = now, self._meter.operators
        seconds_a_step = self._pace.seconds_a_step(sum(counts))
        for loop in list(self._loops.running):
            self._note_length(loop)
        untaken = list(untaken_branches.never_taken(set(self._loops.gpu_sites)))
        gear = "replaying" if self._meter.is_replaying else "rehearsing"
        return Progress(
            gear="waiting" if now - self._last_active[0] > _WAITING_SECONDS else gear,
            rehearsed_steps=counts[0],
            replayed_steps=counts[1],
            steps_left=left,
            seconds_left=left * seconds_a_step if left is not None and seconds_a_step else None,
            optimizer_steps=self.optimizer_steps,
            evaluations=self._evaluations,
            checkpoints=self._checkpoints,
            datasets=self._loaders.facts(),
            loops=tuple(LoopLength(syntax.place(*at), length) for at, length in self._lengths.copy().items() if at[0]),
            never_ran=tuple(syntax.place(*branch) for branch in untaken[:_MAX_PLACES]),
            early_exits=tuple(self._early_exits),
        )


def _is_leaving(file: str, line: int) -> bool:
    """As opposed to raising an exception."""
    return any(type(node).__name__ in ("Break", "Return") for node in syntax.enclosing(file, line)[-1:])

"""Cuts a job into stages, counts them all, and has the kernels of a few recorded.

In a steady job nothing is recorded, and an operator pays for one test. A stage that is unlike any recorded one switches
the recording on again, for long enough to meet it once more.
"""

import sys
import time
import weakref
from collections import Counter
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from ...._core.facts.work import Work
from ... import private_torch
from ...extensions import Executor
from ...operators.intercept import tensors_in
from .. import events, frames
from ..loops.iterators import Loop, Loops
from ..loops.loaders import Loaders
from ..loops.passes import Pass
from ..tracking.modules import Activity, CallSite
from ..tracking.tensor_origins import Line
from .card_questions import CardQuestions
from .loader_times import LoaderTimes
from .recompiles import recompiles
from .recording import KernelRecording
from .stages import StageTally

_MAX_STAGES = 256
_FIRST_RUNS = 3  # of a call of a model, or of an optimizer, which are always recorded
_LONGEST_WAIT = 32  # in stages, for one to come again
# What the rehearsal's own work may take, for each nominal second of it, for each stage, and for its operators.
_OWN_WORK_FACTOR = 4.0
_OWN_SECONDS = 0.003
_OWN_SECONDS_PER_OPERATOR = 3e-6


class _Past:
    """Of a loop, since its first iteration ended."""

    def __init__(self, position: int, runs: dict[StageTally, float], clock: int) -> None:
        self.position, self.runs = position, Counter(runs)
        self.heads = clock, clock  # where its latest two iterations began, in stages


class WorkCounter:
    def __init__(self, loops: Loops, loaders: Loaders, activity: Activity, recording: KernelRecording) -> None:
        self._loops, self._meter = loops, loops.meter
        self._loaders = loaders
        self._activity = activity
        self._recording = recording
        self._loader_times = LoaderTimes(loops.meter)
        self._questions = CardQuestions()
        self._stages: dict[tuple[Any, ...], StageTally] = {}
        self._pasts: weakref.WeakKeyDictionary[Loop, _Past] = weakref.WeakKeyDictionary()
        self._clock = 0  # the stages that have ended
        self._records_until = 0
        self._calls: Counter[CallSite] = Counter()
        self._optimizer_steps = 0
        self._may_end_early = False
        self._latest_kind = ""
        self._begin_stage()

    def install(self, executor: Executor) -> None:
        self._executor = executor
        self._recording.install()
        self._loader_times.install()
        self._questions.install()
        self._loaders.on_pass.append(self._loader_times.note_pass)
        self._loaders.on_batch.append(self._note_batch)
        self._activity.before_call.append(self._begin_call)
        self._activity.after_model.append(self._end_call)
        self._loops.on_iteration.append(self._note_iteration)
        self._loops.on_jump.append(self._note_jump)
        self._meter.on_collective = self._recording.note_collective
        events.step_ended.append(self._end_backward)
        register_optimizer_step_post_hook(self._end_optimizer)

    def fact(self) -> Work:
        stages = list(self._stages.values())
        loops = list(dict.fromkeys(stage.loop for stage in stages))
        described = tuple(stage.fact(loops.index(stage.loop)) for stage in stages if stage.runs)
        kernels = tuple(self._recording.kernels)
        return Work(
            kernels if described else (),
            described,
            self._loader_times.facts(),
            may_end_early=self._may_end_early,
            is_trial=self._meter.seeks_worst or self._meter.is_traced,
            asks_capability=self._questions.has_asked_capability,
            asks_memory=self._questions.has_asked_memory,
            recompiles=recompiles(),
        )

    def _begin_stage(self) -> None:
        meter = self._meter
        self._operators, self._arithmetic, self._replays = meter.operators, meter.arithmetic, meter.replays
        self._input_size = self._batch_size = 0
        self._site: CallSite | None = None
        self._is_data_parallel = False
        self._batches: list[int] = []
        self._python_seconds: float | None = None
        self._python_clock = self._read_python_clock() if self._clock else None

    def _read_python_clock(self) -> float | None:
        """It runs only while the job does something that is neither loading nor an operator."""
        if (budget := self._executor.budget) is None:
            return None
        own_seconds = self._meter.seconds + budget.recurring_seconds + budget.arithmetic_seconds
        return time.perf_counter() - self._loaders.loading_seconds - _OWN_WORK_FACTOR * own_seconds

    def _note_batch(self, this: Pass, *_: Any) -> None:
        if (position := self._loader_times.position_of(this)) is not None:
            self._batches.append(position)

    def _begin_call(self, model: nn.Module, site: CallSite, args: Any, kwargs: Any) -> None:
        if not site.has_weights or "_is_replica" in vars(model) or private_torch.is_in_backward():
            return
        if self._site is None and self._python_clock is not None and (now := self._read_python_clock()) is not None:
            self._python_seconds = now - self._python_clock
        self._calls[site] += 1
        if self._calls[site] <= _FIRST_RUNS:
            self._recording.switch(True)
        elif self._site is None and self._clock >= self._records_until:
            self._recording.switch(False)
        values, largest = [*args, *kwargs.values()], 0
        for value in tuple(values):
            if type(value) is dict:
                values += value.values()
        with private_torch.no_torch_function():
            for tensor in tensors_in(values):
                if not tensor.is_nested and tensor.dim():
                    largest, self._batch_size = max(largest, tensor.numel()), self._batch_size or tensor.shape[0]
        self._input_size += largest
        self._site = site
        self._is_data_parallel |= isinstance(model, nn.DataParallel) and len(model.device_ids) > 1

    def _end_call(self, model: nn.Module) -> None:
        site = self._site
        if site and not site.has_grad_enabled and "_is_replica" not in vars(model):
            self._end_stage("inference", site.line, site.model)

    def _end_backward(self) -> None:
        self._end_stage("backward", frames.user_line(sys._getframe()))
        if self._optimizer_steps < _FIRST_RUNS:  # clipping and unscaling come before the optimizer's own step
            self._recording.switch(True)

    def _end_optimizer(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        is_left_out = self._meter.is_replaying and self._latest_kind != "optimizer"
        if self._meter.operators > self._operators or is_left_out:  # or else it only wraps another
            self._optimizer_steps += 1
            self._end_stage("optimizer", frames.user_line(sys._getframe()), type(optimizer))

    def _note_iteration(self, loop: Loop) -> None:
        """Arithmetic that ends in no other way, outside a module or with a graph that is never used, ends here."""
        meter = self._meter
        if self._activity.is_in_model() or private_torch.is_in_backward():
            return
        if meter.arithmetic > self._arithmetic and (meter.has_new_inference or not meter.steps or self._is_in_eval()):
            self._end_stage("inference", self._site.line if self._site else loop.site[:2])
        if past := self._pasts.get(loop):
            past.heads = past.heads[1], self._clock
        else:
            self._pasts[loop] = _Past(loop.position, {each: each.runs for each in self._stages.values()}, self._clock)

    def _is_in_eval(self) -> bool:
        return bool(self._site and self._site.is_in_eval_mode and not self._site.is_differentiated)

    def _note_jump(self, loop: Loop, iterations: int) -> None:
        """What only comes now and then, as a validation does, is counted where it has really run."""
        if (past := self._pasts.get(loop)) is None or loop.position <= past.position:
            return
        for stage in list(self._stages.values()):
            if stage.last_seen > past.heads[0] or (stage.loop == loop.site and stage.kind != "inference"):
                runs = iterations * (stage.runs - past.runs[stage]) / (loop.position - past.position)
                stage.note_jump(runs)

    def repeat_latest(self, runs: int) -> None:
        if latest := max(self._stages.values(), key=lambda stage: stage.last_seen, default=None):
            latest.repeat_latest(runs)

    def _end_stage(self, kind: str, line: Line | None, owner: Any = None) -> None:
        meter = self._meter
        order, repeats = self._recording.take()
        self._clock += 1
        if stage := self._stage_of(kind, line, owner):
            is_whole = meter.replays == self._replays
            if meter.is_replaying and (stage.records or kind == "optimizer"):
                is_whole = False
            operators = meter.operators - self._operators if is_whole else None
            if stage.note(self._input_size, operators, order, repeats):
                wait = min(self._clock - (stage.last_seen or self._clock - _FIRST_RUNS), _LONGEST_WAIT)
                self._records_until = max(self._records_until, self._clock + wait)
            self._describe(stage)
        self._latest_kind = kind
        self._recording.switch(self._clock < self._records_until)
        self._begin_stage()

    def _stage_of(self, kind: str, line: Line | None, owner: Any) -> StageTally | None:
        key = kind, line, owner
        if key not in self._stages and len(self._stages) < _MAX_STAGES:
            running = list(self._loops.running)
            self._stages[key] = StageTally(kind, line, running[-1].site if running else None)
            sites = (loop.site for loop in running if loop.source_id and frames.is_users[loop.site.file])
            self._may_end_early |= any(site.can_leave for site in sites)
        return self._stages.get(key)

    def _describe(self, stage: StageTally) -> None:
        stage.last_seen = self._clock
        for position in self._batches:
            stage.batches[position] += 1
        if self._python_seconds is not None:
            own_seconds = _OWN_SECONDS + _OWN_SECONDS_PER_OPERATOR * (self._meter.operators - self._operators)
            stage.python_seconds = min(stage.python_seconds, self._python_seconds - own_seconds)
        if self._site:
            stage.model_line, stage.batch_size = self._site.line, max(stage.batch_size, self._batch_size)
            stage.is_data_parallel |= self._is_data_parallel

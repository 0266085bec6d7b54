"""Decides, for the whole process, whether calls are being rehearsed or replayed. It goes by counts, not by the clock.

One gear holds for all models, since a peak is true only if all that is alive at the time is really allocated.
"""

import os
import sys
import threading
from typing import Any

from torch import Tensor

from ...extensions import Executor
from ...operators.costs import MIB
from ...probe import frames
from ...probe.work_meter import Meter
from .deferred_memory import DeferredMemory

# The nominal seconds of work before replay begins. A small job's values are worth more, since they are exact.
_SMALL_JOB_SECONDS = 12.0
_LARGE_JOB_SECONDS = 3.0
_QUICK_SECONDS = 0.5
_STEPS_AFTER_NOVELTY = 2
_CALLS_THAT_COUNT_AS_A_STEP = 16  # where graphs are built, but no backward pass comes
_FIRST_CHECK = 256  # the records are checked after so many calls, and then whenever that number has doubled
_LARGER = 1.05


class Gear:
    def __init__(self, meter: Meter, executor: Executor, deferred: DeferredMemory, first_step: int) -> None:
        """No call is recorded or replayed before `first_step`."""
        self._first_step = first_step
        self._meter = meter
        self._executor = executor
        self._deferred = deferred
        self.is_on = False
        self.generation = 0  # a record from an earlier one must be rehearsed again before it is used
        self.novelties = 0
        self._steps_to_rehearse = _STEPS_AFTER_NOVELTY
        self._graph_calls = 0  # since a step last ended
        self._calls = 0
        self._next_check = _FIRST_CHECK
        self._slack_bytes = 0
        self._largest_outputs: dict[Any, int] = {}
        self._make_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._make_lock)

    def _make_lock(self) -> None:
        """A thread keeps a graph alive while it allocates it, so no other may go on to the next step meanwhile."""
        self._lock = threading.RLock()

    def rehearse(self, *, is_new: bool) -> None:
        """The rest of this step, and after something new the next one too."""
        with self._lock:
            self.generation += is_new
            self.novelties += is_new
            self._steps_to_rehearse = max(self._steps_to_rehearse, _STEPS_AFTER_NOVELTY if is_new else 1)
            self._meter.is_replaying, self._meter.is_restoring_graphs = False, True
            try:
                self._deferred.allocate()
            finally:
                self._meter.is_restoring_graphs = False

    def may_begin(self) -> bool:
        meter, budget = self._meter, self._executor.budget
        if not self.is_on and budget is not None and meter.has_used_gpu and meter.whole_steps >= self._first_step:
            seconds = _SMALL_JOB_SECONDS if budget.is_small_job else _LARGE_JOB_SECONDS
            if meter.seconds > (_QUICK_SECONDS if meter.is_quick or meter.is_measuring else seconds):
                self.is_on, budget.is_small_job = True, False
                self._executor.listener.skipped()
        return self.is_on

    def begin_call(self, rehearsed_at_bytes: int) -> int:
        """Of a model, which has been rehearsed with up to so much in use. Gives the new value of that."""
        self._calls += 1
        if self._calls == self._next_check:
            self._next_check *= 2
            self.generation += 1
        with self._lock:
            in_use_bytes = self._deferred.in_use_bytes()
            if in_use_bytes > rehearsed_at_bytes + self._slack_bytes:
                self.rehearse(is_new=True)
            if self._steps_to_rehearse <= 0:
                self._meter.is_replaying = self._meter.has_replayed = True
                return rehearsed_at_bytes
        spare_bytes = self._meter.read_memory().spare_bytes
        self._slack_bytes = max(min(spare_bytes // 4, max(in_use_bytes // 50, 32 * MIB)), MIB // 16)
        return max(rehearsed_at_bytes, in_use_bytes)

    def end_call(self, *, has_graph: bool) -> None:
        self._graph_calls += has_graph
        if not 0 < self._graph_calls < _CALLS_THAT_COUNT_AS_A_STEP:
            self.end_step()

    def end_step(self) -> None:
        with self._lock:
            self._steps_to_rehearse -= 1
            self._graph_calls = 0

    def note_large_output(self, operator: str, output: Tensor) -> None:
        """Of an operator outside the replayed calls. A new one must meet the memory that their graphs would hold."""
        key = operator, frames.user_line(sys._getframe())
        if output.nbytes > _LARGER * self._largest_outputs.get(key, 0):
            self._largest_outputs[key] = output.nbytes
            if self._meter.is_replaying:
                self.rehearse(is_new=True)

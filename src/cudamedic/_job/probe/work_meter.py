"""Counts the work of one process. Its seconds are nominal: they follow from sizes, so each run counts the same."""

import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

_SAVED_FILES_KEPT = 256


class Memory(NamedTuple):
    allocated_bytes: int
    spare_bytes: int  # the room left above the peak so far
    transient_bytes: int = 0  # by which that peak was higher


class Peers(NamedTuple):
    """The ranks of a distributed job."""

    store: Any  # which they share; None if they share none
    rank: int
    world_size: int


class Meter:
    def __init__(self) -> None:
        self.operators = 0
        self.arithmetic = 0  # the operators that are matrix products at heart
        self.elements = 0
        self.collectives = 0
        self.placeholder_reads = 0
        self.steps = 0  # backward passes begun
        self.whole_steps = 0
        self.jumped_iterations = self.jumped_steps = 0
        self.extreme_draws = 0  # random numbers that the job was handed in the place of its own
        self.has_new_inference = False  # arithmetic with no graph has run since an iteration last ended
        self.seconds = 0.0
        self.has_used_gpu = False
        self.is_on_gpus = False  # on virtual ones, and not in the CPU fallback
        self.read_memory: Callable[[], Memory] = lambda: Memory(0, 0)
        self.is_short_of_failure: Callable[[], bool] = lambda: False  # in a run that measures what another lacked
        self.has_more_to_meet: Callable[[], bool] = lambda: False  # in a trial, the lines that it was started for
        self.read_host_memory: Callable[[], None] = lambda: None
        self.before_collective: Callable[[], None] = lambda: None
        self.on_collective: Callable[[Any, bool], None] = lambda _call, _is_prefetched: None
        self.first_collective_time: float | None = None
        self.share_done: Callable[[], float] = lambda: 0.0  # of the training that is under way; it only rises in it
        self.training_loops: set[tuple[str, int]] = set()  # by file and line
        self.saved_files: deque[str] = deque(maxlen=_SAVED_FILES_KEPT)  # the latest checkpoints, by absolute path
        self.peers: Peers | None = None
        self.is_replaying = False  # models' calls are being left out, so little of what happens is new
        self.has_replayed = False
        self.is_repeating = False  # its latest round has allocated just what an earlier one did
        self.is_restoring_graphs = False  # what replayed calls would have saved is being allocated
        self.unrehearsed_second_graphs: set[tuple[str, int]] = set()  # the lines that made them of replayed calls
        self.replays = 0  # the calls that have been left out
        self.is_quick = False  # one of the trials of `fit`, in which only memory matters
        self.seeks_worst = False  # any trial of `fit`, which must meet the largest batch
        self.is_traced = False  # a trial of `fix`, whose values are compared with another's
        self.started = time.monotonic()
        self.first_pid = os.getpid()  # the job's own forks have others
        self._measuring_since: float | None = None
        self.measuring_started = 0.0  # by the clock

    def end_iteration(self) -> None:
        """Of a loop or a loader. One that ran a model with no graph counts as a whole step."""
        self.whole_steps += self.has_new_inference
        self.has_new_inference = False

    def start_measuring(self) -> None:
        """The job has run out of memory, and only its need is of interest now."""
        self._measuring_since, self.measuring_started = self.seconds, time.monotonic()

    @property
    def is_measuring(self) -> bool:
        return self._measuring_since is not None

    @property
    def measuring_seconds(self) -> float:
        return 0.0 if self._measuring_since is None else self.seconds - self._measuring_since

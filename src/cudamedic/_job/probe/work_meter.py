"""Counts the work of one process, in nominal seconds."""

import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.facts import Cut
from .rank_agreement import RankAgreements

_STOP_SECONDS = 50.0
_STOP_MEASURING_SECONDS = 12.0
# Work that is not counted, such as slow decoding, must not make a rehearsal last for hours.
_BACKSTOP_CLOCK_SECONDS = 35.0
_STOP_CLOCK_SECONDS = 70.0


class Site(NamedTuple):
    file: str
    line: int
    feeds_another: bool  # the loop yields, or is a DataLoader
    is_loader: bool = False


class Memory(NamedTuple):
    allocated_bytes: int
    spare_bytes: int  # the room left above the peak so far


class Meter:
    def __init__(self) -> None:
        self.operators = 0
        self.arithmetic = 0  # the operators that are matrix products at heart
        self.elements = 0
        self.steps = 0  # backward passes begun
        self.whole_steps = 0
        self.has_new_inference = False  # arithmetic with no graph has run since a round last ended
        self.seconds = 0.0
        self.skipped_seconds = 0.0
        self.evaluation_seconds = 0.0
        self.first_use_time: float | None = None
        self.unbounded_growth_bytes = 0
        self.grows_between_loops = False  # what piles up comes from a few of the steps, such as each epoch's last
        self.growth_fills_known_loop = False
        self.read_memory: Callable[[], Memory] = lambda: Memory(0, 0)
        self.cuts: dict[Site, Cut] = {}
        self.running: weakref.WeakSet[Any] = weakref.WeakSet()  # each a `loops.loop_state.Rounds`
        self.training_loops: set[tuple[str, int]] = set()  # by file and line
        self.gpu_loops: set[tuple[str, int, bool]] = set()
        self.is_cutting = False  # some loop has been found too long
        self.novelties = 0  # conditions that were made to hold
        self.is_quick = False  # one of the quick rehearsals of `fit`: loops are cut as soon as they repeat
        self.agreements = RankAgreements()
        self._measuring_since: float | None = None

    def start_measuring(self) -> None:
        """The job has run out of memory. Only its need is of interest now, so whatever can be cut is."""
        self._measuring_since = self.seconds

    @property
    def is_measuring(self) -> bool:
        return self._measuring_since is not None

    @property
    def measuring_seconds(self) -> float:
        return 0.0 if self._measuring_since is None else self.seconds - self._measuring_since

    @property
    def is_spent(self) -> bool:
        """Whether to end the job, since cutting its loops has not."""
        if self.is_measuring:
            return self.measuring_seconds > _STOP_MEASURING_SECONDS
        is_in_a_librarys_loop = bool(self.running) and all(pace.site.is_loader for pace in self.running)
        return self.seconds > _STOP_SECONDS or (is_in_a_librarys_loop and self._clock_seconds > _STOP_CLOCK_SECONDS)

    @property
    def is_late(self) -> bool:
        return self.is_quick or self._clock_seconds > _BACKSTOP_CLOCK_SECONDS

    @property
    def _clock_seconds(self) -> float:
        return 0.0 if self.first_use_time is None else time.monotonic() - self.first_use_time

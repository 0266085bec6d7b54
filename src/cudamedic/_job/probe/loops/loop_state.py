"""Follows one run of a loop: how far it has come, what its rounds cost, and which loops or loaders feed it."""

import ast
import sys
import time
import weakref
from collections.abc import Callable

from ...._core.source import syntax
from .. import frames
from ..rank_agreement import RankAgreement
from ..work_meter import Meter, Site

_ASSUMED_LENGTH = 10_000
_MAX_FEEDERS = 4


class Rounds:
    def __init__(self, meter: Meter, site: Site, find_length: Callable[[], int | None]) -> None:
        self.site = site
        self.length: int | None = None
        self.position = 0  # of the next round, among the loop's true rounds
        self.ran = 0
        self.skipped = 0  # rounds that `position` has jumped over
        self.is_forcing = False  # it is to be cut, and the rounds now running stand for those that will be skipped
        self.is_in_last_round = False
        self.partners: list[Rounds] = []  # the feeders that this one is zipped with
        self.agreement = RankAgreement(meter.agreements, site)
        self.taker: Callable[[], Rounds | None] = lambda: None  # the loop that this one feeds
        self._feeders: list[Rounds] = []  # the loops, or DataLoaders, that give this one its items
        self._fed_in_round = 0
        self._has_outlasted_a_feeder = False
        self._meter = meter
        self._find_length: Callable[[], int | None] | None = find_length
        self._operators = meter.operators
        self._start_seconds = self._last_seconds = meter.seconds
        self._start_steps = meter.steps
        self._round_seconds = 0.0
        self._first_round_end_time = 0.0
        self._is_inside_a_step = False

    @property
    def remaining(self) -> int:
        return _ASSUMED_LENGTH if self.length is None else self.length - self.position

    @property
    def _trains(self) -> bool:
        return self._meter.steps > self._start_steps

    def begin_rounds(self, count: int) -> None:
        self.position += count
        self.ran += count

    def begin_last_round(self) -> None:
        self.is_in_last_round = True
        if self.length is not None:
            self.skipped, self.position = self.remaining - 1, self.length - 1

    def has_used_gpu(self) -> bool:
        """Whether the round that has just ended did, outside any module's `forward`. Call it between rounds."""
        meter = self._meter
        if self._operators == meter.operators:
            return False
        self._operators = meter.operators
        if not self.ran:  # the work came before the first round
            self._start_seconds = self._last_seconds = meter.seconds
            return False
        if self._find_length is not None:
            self.length, self._find_length = self._find_length(), None
            self._is_inside_a_step = any(map(frames.runs_forward, frames.upwards(sys._getframe())))
            self._first_round_end_time = time.monotonic()
            meter.running.add(self)
            meter.gpu_loops.add(self.site[:3])
        if self._is_inside_a_step:
            return False
        self.agreement.enrol(self.length)
        self._round_seconds, self._last_seconds = meter.seconds - self._last_seconds, meter.seconds
        meter.whole_steps += meter.has_new_inference
        meter.has_new_inference = False
        if self._trains:
            meter.training_loops.add(self.site[:2])
        elif self._is_evaluating and not any(other is not self and other._is_evaluating for other in meter.running):
            meter.evaluation_seconds += self._round_seconds
        return True

    @property
    def _is_evaluating(self) -> bool:
        """Whether this loop counts its rounds as evaluation, so that a loop around or within it need not."""
        return not self._trains and not self._feeders and not self._is_inside_a_step

    def note_feeder(self, feeder: "Rounds") -> None:
        if feeder not in self._feeders:
            live = [other for other in self._feeders if other.remaining > 0]
            self._has_outlasted_a_feeder |= len(live) < len(self._feeders)
            self._feeders = [*live[-_MAX_FEEDERS:], feeder]
        feeder.partners = [other for other in self._feeders if other is not feeder and other.remaining > 0]
        if self.length is None and self.ran < 2:  # this may be a `zip`, whose other feeders have yet to show up
            feeder.partners = [self]
        self._fed_in_round = self.ran
        feeder.taker = weakref.ref(self)

    @property
    def is_left_to_feeders(self) -> bool:
        """A feeder of known length cuts better, since it can give its last item."""
        if self._has_outlasted_a_feeder or self.ran - self._fed_in_round > 1:  # it starts them again, or `cycle` does
            return False
        if len(self._feeders) > 1:
            return all(feeder.site.is_loader and feeder.length is not None for feeder in self._feeders)
        return any(feeder.length is not None or feeder.is_left_to_feeders for feeder in self._feeders)

    def follow_feeder(self) -> None:
        """Jump to the last round along with the feeder."""
        if any(feeder.is_in_last_round and feeder.length == self.length for feeder in self._feeders):
            self.position = self.length or self.position

    def runs_to_its_end(self) -> bool:
        """False if a `break`, a `zip` or a library might stop all ranks after the same number of rounds."""
        if self.site.feeds_another:
            taker = self.taker()
            return taker is not None and taker.length == self.length and taker.runs_to_its_end()
        loops = syntax.enclosing(self.site.file, self.site.line)[-1:]
        return not any(isinstance(node, (ast.Break, ast.Return)) for loop in loops for node in ast.walk(loop))

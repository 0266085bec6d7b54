"""Decides when a loop is cut. It goes by counted work, so the same command gives the same verdict.

A job whose loops fit the budget runs whole. Otherwise a loop is cut once its rounds repeat: never while its shapes
grow, and never while its memory grows at a rate that would fill the card within the loop's true length.

The ranks of a distributed job skip the same number of rounds, so one that has more of them than another still has.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...._core.facts import Cut, Place
from ...._core.facts.ranks import UnevenLoop
from ...._core.source import syntax
from .. import frames
from ..rank_agreement import Stance
from ..work_meter import Memory, Meter, Site
from . import list_padding
from .loop_state import Rounds

# All in nominal seconds of work.
_TRAINING_SECONDS = 12.0
# Loops with no backward pass have a budget of their own. What follows them often counts on getting every result.
_EVALUATION_SECONDS = 12.0
_NOT_WORTH_CUTTING_SECONDS = 0.25
_MEASURING_SECONDS = 2.0  # spent following a job's growth after it has run out of memory

# Of the budget that is left, the part spent looking for late faults in a loop that cannot run whole.
_SHARE_OF_A_LONG_LOOP = 0.25
_NOT_WORTH_CUTTING_CLOCK_SECONDS = 5.0
_WINDOW = 4  # rounds that must agree, and one fewer if they are long
_LONG_ROUND_SECONDS = 1.0
_MAX_EXTRA_ROUNDS = 80  # enough for the batches that 32 workers have begun
_MAX_SURPLUS_ROUNDS = 16


@dataclass(frozen=True)
class _Reading:
    elements: int
    memory: Memory
    seconds: float
    true_seconds: float
    list_lengths: dict[Any, int]


class Pace(Rounds):
    """One run of one loop, and the decision to cut it."""

    def __init__(self, meter: Meter, site: Site, find_length: Callable[[], int | None]) -> None:
        super().__init__(meter, site, find_length)
        self.surplus = 0  # rounds that this rank runs after a cut, because it has more than another
        self._window: deque[_Reading] = deque(maxlen=_WINDOW)
        self._growth_bytes = 0.0
        self._novelties_seen = -1
        self._rounds_owed = 0
        self._extra_rounds = 0
        self._has_forced_enough = False

    def should_cut(self) -> bool:
        if (
            self.is_forcing
            or self.is_left_to_feeders
            or self.remaining <= 2
            or self._meter.agreements.are_cuts_forbidden
        ):
            return False
        stance = Stance.WANTS_CUT if self._is_due() else Stance.CONTENT
        if stance is Stance.CONTENT and self._growth_bytes and self._meter.unbounded_growth_bytes:
            stance = Stance.OBJECTS
        lengths = self.agreement.lengths() if self.agreement.communicates else ()
        is_possible = min(lengths, default=-1) < 0 or min(lengths) - self.position > 2
        if not self.agreement.votes_to_cut(self.ran, stance, is_possible=is_possible):
            return False
        if self.agreement.has_peers:
            self._keep_in_step()
        return True

    def _keep_in_step(self) -> None:
        agreements, lengths = self._meter.agreements, self.agreement.lengths()
        is_even = len(set(lengths)) == 1
        agreements.has_cut_alone |= not is_even
        if not self._window:  # it is another rank's wish
            self._take_reading()
        if lengths and not is_even and self.agreement.communicates:
            is_followed = self.length is not None and min(lengths) >= 0 and self.runs_to_its_end()
            if is_followed:
                self.surplus = min((self.length or 0) - min(lengths), _MAX_SURPLUS_ROUNDS)
            agreements.may_be_out_of_step |= not is_followed
            agreements.uneven_loops[self.site] = UnevenLoop(self._place, lengths, is_followed)

    @property
    def _place(self) -> Place | None:
        return syntax.place(*self.site[:2]) if self.site.file else None

    def _take_reading(self) -> None:
        meter = self._meter
        true_seconds = meter.seconds + meter.skipped_seconds
        self._window.append(
            _Reading(meter.elements, meter.read_memory(), meter.seconds, true_seconds, list_padding.lengths())
        )

    def _is_due(self) -> bool:
        meter = self._meter
        spent = meter.seconds - self._start_seconds
        rounds_ahead = self.ran if self.length is None else self.remaining
        ahead = rounds_ahead * spent / self.ran
        if ahead < _NOT_WORTH_CUTTING_SECONDS and not self._is_slow(rounds_ahead):
            return False
        left = _TRAINING_SECONDS - meter.seconds if self._trains else _EVALUATION_SECONDS - meter.evaluation_seconds
        if meter.is_late or meter.is_measuring:
            left = 0.0
        if left > (0.0 if self.length is None else ahead):
            return False

        meter.is_cutting = True
        self._take_reading()
        if self.site in meter.cuts and not meter.cuts[self.site].unseen_growth_bytes:  # it is known to repeat
            return len(self._window) > bool(self._window[-1].list_lengths)
        enough_rounds = 2 if meter.is_late else _WINDOW - (self._round_seconds > _LONG_ROUND_SECONDS)
        has_had_its_share = spent >= _SHARE_OF_A_LONG_LOOP * (spent + left)
        return has_had_its_share and len(self._window) >= enough_rounds and self._repeats()

    def wants_another_round(self) -> bool:
        """While forcing: one round, and a few more after each that reached something new, which may lead to more."""
        if self._novelties_seen != self._meter.novelties:
            is_first, self._novelties_seen = self._novelties_seen < 0, self._meter.novelties
            is_long = self._round_seconds > _LONG_ROUND_SECONDS / _WINDOW or self._meter.is_late
            self._rounds_owed = 1 if is_first else 0 if is_long else _WINDOW
        self._rounds_owed -= 1
        self._extra_rounds += 1
        is_awaited = any(other.site.is_loader and other.is_forcing and other.remaining for other in self._meter.running)
        is_wanted = (self._rounds_owed >= 0 or is_awaited) and self._extra_rounds <= _MAX_EXTRA_ROUNDS
        self.agreement.enrol(self.length)  # its first collective may come only now
        if not self._has_forced_enough and self.agreement.settle(f"round {self._extra_rounds}", is_wanted):
            return True
        self._has_forced_enough = self.agreement.has_peers
        self.surplus -= 1
        return self.surplus >= 0 or self.remaining <= 1

    def _is_slow(self, rounds_ahead: int) -> bool:
        """Whether the clock, once it has shown counted work to be too low a guess, says that the rest is long."""
        round_seconds = (time.monotonic() - self._first_round_end_time) / max(self.ran - 1, 1)
        return self._meter.is_late and rounds_ahead * round_seconds > _NOT_WORTH_CUTTING_CLOCK_SECONDS

    def _round_sizes(self) -> list[int]:
        return [after.elements - before.elements for before, after in itertools.pairwise(self._window)]

    def _repeats(self) -> bool:
        sizes = self._round_sizes()
        if not self.site.feeds_another and len(sizes) > 1 and all(a < b for a, b in itertools.pairwise(sizes)):
            return False
        first, last = self._window[0], self._window[-1]
        held = [reading.memory.allocated_bytes for reading in self._window]
        if held != sorted(held) or held[0] == held[-1]:
            self._growth_bytes = self._meter.unbounded_growth_bytes = 0
            self._meter.growth_fills_known_loop = False
            return True
        if len(set(held)) == 2:  # one step up may be gradients that accumulate, or an optimizer's new state
            return False
        # The loops within were cut as well, so a true round leaks more than those that were seen.
        scale = (last.true_seconds - first.true_seconds) / (last.seconds - first.seconds)
        scale = 1.0 if self._meter.grows_between_loops else scale
        self._growth_bytes = scale * (held[-1] - held[0]) / (len(held) - 1)
        fits = self._growth_bytes * self.remaining <= last.memory.spare_bytes
        self._meter.unbounded_growth_bytes = 0 if fits else int(self._growth_bytes)
        self._meter.growth_fills_known_loop = not fits and self.length is not None
        return fits or self._meter.measuring_seconds > _MEASURING_SECONDS

    def cut(self, rounds_to_come: int, *, gives_last: bool) -> None:
        """Record that all but `rounds_to_come` of the remaining rounds are skipped."""
        meter = self._meter
        skipped = self.remaining - rounds_to_come
        meter.skipped_seconds += skipped * (meter.seconds - self._start_seconds) / self.ran
        if self.length is not None:
            list_padding.pad([reading.list_lengths for reading in self._window], skipped)
        meter.agreements.may_be_out_of_step |= (
            self.agreement.has_peers and self.agreement.communicates and not self.agreement.lengths()
        )
        stack = frames.user_places(frames.current())
        cut = Cut(
            place=self._place,
            what="DataLoader" if self.site.is_loader else "loop",
            ran=self.ran + rounds_to_come,
            length=self.length,
            gave_last=gives_last,
            trains=self._trains,
            unseen_growth_bytes=int(self._growth_bytes * skipped),
            sizes_vary=self.site.is_loader and len(set(self._round_sizes())) > 1,
        )
        earlier = meter.cuts.get(self.site, cut)
        meter.cuts[self.site] = replace(earlier, stack=tuple(dict.fromkeys((*earlier.stack, *stack))))

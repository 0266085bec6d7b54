"""Decides whether a loop must jump to end in time, and carries the jumps out.

This alone goes by the clock. It decides only whether to jump: how far is the tracker's affair, so load can cost a
verdict, but does not change it.
"""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ...._core.facts.progress import Jump
from ...._core.source import syntax
from ...probe import frames
from ...probe.loops.hooks import Hooks
from ...probe.loops.iterators import Loop, Site
from .counters import Motion, track
from .drifts import Drifts
from .hidden_state import HiddenState
from .kept_true import TrueNames
from .limits import Limits
from .listings import Listings
from .milestones import ENDLESS_ITERATIONS
from .open_files import OpenFiles
from .picks import NOT_YET_WATCHED
from .revisits import Revisits
from .rising_inputs import RisingInputs
from .strays import Strays
from .tracker import Gauges, Lasting, Tracker

RELAYS_ERRORS = True  # see _core/patching.py

# Shares of the time limit.
_SHARE_TO_END_IN = 1 / 3
_SHARE_OF_A_LONG_LOOP = 1 / 40  # a shorter one leaves the jumping to a loop around it
_SHARE_BEFORE_ASKING = 1 / 20  # how long a loop of unknown length is
_WINDOW_SECONDS = 1.0
_NOVELTY_SECONDS = 5.0
# A long stretch is crossed in so many jumps, so that a phase which no counter has announced is still met.
_HOPS = 32
_USEFUL_JUMP = 16
_FRUITLESS_ITERATIONS = 48
_MAX_STRIDE = 1024
_ITERATIONS_AT_A_MILESTONE = 8
_STRIDES_TO_RUN = 16  # about as many as a loop takes, in all, that jumps by strides


class Jumps:
    """What the loops of one process share."""

    def __init__(self, job: Gauges, hooks: Hooks, seconds_allowed: float, is_warm: Callable[[], bool]) -> None:
        self.job = job
        self.hooks = hooks
        self.seconds_allowed = seconds_allowed
        self.is_warm = is_warm  # the first steps say little of the pace
        self.is_behind = False  # the job would not end in time, at its present pace
        self.seconds_each: dict[Site, float] = {}
        self.runs: Counter[Site] = Counter()
        self.made: dict[Site, Jump] = {}
        self.true_names = TrueNames()
        self.unseen_growth_bytes = 0.0
        self.obstacle = ""
        self.on_endless: Callable[[Site], None] = lambda _site: None

    @property
    def is_hurried(self) -> bool:
        return self.job.meter.is_quick or self.job.meter.is_measuring

    def seconds_to_spare(self) -> float:
        end = self.job.meter.started + _SHARE_TO_END_IN * self.seconds_allowed
        return 0.0 if self.is_hurried else end - time.monotonic()


class Jumper:
    """Follows one run of one loop."""

    def __init__(self, jumps: Jumps, loop: Loop) -> None:
        self._jumps = jumps
        self._loop = loop
        self._meter = meter = jumps.job.meter
        jumps.runs[loop.site] += 1
        self._name = f"{tuple(loop.site)} {jumps.runs[loop.site]}"  # the same on every rank
        self._tracker: Tracker | None = None
        self._began = self._not_before = time.monotonic()
        self._window = self._began, loop.position
        self._inner_jumps = meter.jumped_iterations
        self._first_collective = self._collectives = meter.collectives
        self._stride = 1
        drifts, inputs = Drifts(loop, jumps.job.contents, self._iterations_left), jumps.job.inputs
        strays = Strays(jumps.job.contents)
        self._lasting = Lasting(
            drifts,
            HiddenState(loop, inputs),
            RisingInputs(inputs),
            Limits(),
            Revisits(),
            Listings(),
            strays,
            OpenFiles(),
        )
        self._fruitless = self._hop = 0
        self._draws = meter.extreme_draws
        self._has_proposed = False
        self._may_cut_pause = True  # once after each jump
        self._novelties = jumps.job.novelties()

    @property
    def is_tracking(self) -> bool:
        return self._tracker is not None

    def counter(self, value: int, step: int) -> int:
        tracker = self._tracker
        return track(value, Motion(step * tracker.stride), tracker.milestones.iteration) if tracker else value

    def begin_iteration(self, frame: FrameType) -> None:
        tracker, now = self._tracker, time.monotonic()
        if tracker is None or tracker.is_long:
            self._time_iterations(now)
        if tracker is None and self._may_cut_pause and self._jumps.job.picks.have_been_met:
            self._may_cut_pause, self._not_before = False, now
        if tracker is None and now >= self._not_before and self._should_track(now):
            torch.serialization.add_safe_globals([int, float])  # as which a tracked number is saved
            tracker = self._tracker = Tracker(self._jumps.job, self._loop, self._stride, self._lasting)
            self._jumps.hooks.tracker = tracker.milestones
            self._fruitless, self._not_before = 0, now
        if tracker and self._loop.position % tracker.stride == 0:
            self._pass_head(tracker, frame)

    def close(self, frame: FrameType | None) -> None:
        if self._tracker:
            self._jumps.hooks.tracker = None
            self._tracker.close(frame)
            self._tracker, self._window = None, (time.monotonic(), self._loop.position)

    def _time_iterations(self, now: float) -> None:
        since, position = self._window
        if not self._jumps.is_warm():
            self._window = now, self._loop.position
        elif self._novelties != (novelties := self._jumps.job.novelties()) and now - since < _NOVELTY_SECONDS:
            self._window, self._novelties = (now, self._loop.position), novelties  # those steps are slow, and few
        elif now - since > _WINDOW_SECONDS and self._loop.position > position:
            self._jumps.seconds_each[self._loop.site] = (now - since) / (self._loop.position - position)
            self._window = now, self._loop.position
            self._jumps.is_behind |= self._loop.length is not None and self._is_late(self._loop.length)

    def _is_late(self, length: float) -> bool:
        seconds = self._iterations_left(length) * self._jumps.seconds_each.get(self._loop.site, 0.0)
        return seconds > self._jumps.seconds_to_spare()

    def _iterations_left(self, length: float) -> float:
        """Of this loop, and of its later runs in the loops around it."""
        loop, running, runs = self._loop, self._jumps.hooks.loops.running, 1
        for outer in running[: running.index(loop)] if loop in running else ():
            is_same_loop = outer.length == loop.length and abs(outer.position - loop.position) <= 1  # as its loader is
            if outer.length and outer.thread == loop.thread and outer.skip and not is_same_loop:
                runs *= outer.length - outer.position + 1
        return runs * length - loop.position

    def _length(self, tracker: Tracker) -> float:
        """If the loop does not say, as far as its last milestone."""
        milestones = tracker.milestones
        ahead = max(milestones.single, default=math.inf) - milestones.now
        return self._loop.length or self._loop.position + ahead * tracker.stride

    def _should_track(self, now: float) -> bool:
        jumps, loop = self._jumps, self._loop
        has_inner_jumps, self._inner_jumps = (
            self._inner_jumps != self._meter.jumped_iterations,
            self._meter.jumped_iterations,
        )
        if loop.skip is None or jumps.hooks.tracker or has_inner_jumps or loop.site not in jumps.seconds_each:
            return False
        if loop.length is None:
            is_overdue = jumps.is_hurried or now - self._began > _SHARE_BEFORE_ASKING * jumps.seconds_allowed
            return is_overdue or not loop.site.can_leave
        if loop.length - loop.position < 6 * self._stride:
            return False
        own_seconds = loop.length * jumps.seconds_each[loop.site]
        is_long = own_seconds > (_WINDOW_SECONDS if jumps.is_hurried else _SHARE_OF_A_LONG_LOOP * jumps.seconds_allowed)
        return is_long and self._is_late(loop.length)

    def _pass_head(self, tracker: Tracker, frame: FrameType) -> None:
        loop = self._loop
        snapshot = tracker.end_iteration(frame)
        length = self._length(tracker)
        left = max(self._iterations_left(length), 1) if length < math.inf else ENDLESS_ITERATIONS
        better_stride = self._stride_for_schedule(tracker, left)
        iterations = self._agree(0 if better_stride else self._choose(tracker))
        self._jumps.job.picks.draws.advance(loop, (1 + iterations) * tracker.stride / left)
        if iterations:
            self._jump(tracker, iterations)
        tracker.begin_iteration(snapshot, iterations)
        if tracker.obstacle not in ("", NOT_YET_WATCHED):
            self._jumps.obstacle = tracker.obstacle
        has_tried_draw, self._draws = self._draws != self._meter.extreme_draws, self._meter.extreme_draws
        is_fruitful = has_tried_draw or iterations >= _USEFUL_JUMP or (iterations and tracker.is_long)
        self._fruitless = 0 if is_fruitful else self._fruitless + 1
        patience = _FRUITLESS_ITERATIONS + 2 * tracker.milestones.cycle_to_run
        if loop.length is not None and loop.length - loop.position <= tracker.stride:
            self.close(frame)
        elif better_stride:
            self._stride = better_stride
            self.close(frame)
        elif self._fruitless > patience and self._meter.collectives == self._first_collective:  # ranks must all track
            now, cycles = time.monotonic(), math.lcm(*(p for p in tracker.milestones.periods if p <= _MAX_STRIDE))
            is_worth_trying = tracker.histories.has_uneven_counters and 1 < cycles * self._stride <= _MAX_STRIDE
            self._stride = cycles * self._stride if is_worth_trying else 1
            self._not_before = now if is_worth_trying else now + 8 * min(now - self._not_before, 2.0)
            self.close(frame)

    def _stride_for_schedule(self, tracker: Tracker, left: float) -> int:
        """One in which it counts evenly, if that takes fewer iterations than to run each of its steps; otherwise 0."""
        stride = tracker.schedules.latest[1] * tracker.stride
        by_strides, by_visits = _STRIDES_TO_RUN * stride, left / max(stride / _ITERATIONS_AT_A_MILESTONE, 1)
        is_quicker = by_strides < min(by_visits, self._loop.length or math.inf)
        return stride if tracker.stride < stride <= _MAX_STRIDE and is_quicker else 0

    def _choose(self, tracker: Tracker) -> int:
        jumps, loop, spare = self._jumps, self._loop, tracker.iterations_to_spare()
        if spare == math.inf:
            if not loop.site.can_leave and not self._must_try_draws():
                jumps.on_endless(loop.site)
            tracker.obstacle = "no counter says when its loop ends"
            return 0
        length = self._length(tracker)
        if tracker.waits_only_for_chance and self._is_late(length):
            self._must_try_draws()  # whose extremes may take a rare branch, and would unsettle the inputs again
        if not spare or not (loop.site in jumps.made or self._is_late(length)):
            return 0
        jumps.is_behind = True
        if self._must_try_draws():
            return 0
        if not self._hop and length < math.inf:
            seconds = jumps.seconds_each[loop.site] * tracker.stride
            hops = 1 if jumps.is_hurried else min(max(int(jumps.seconds_to_spare() / seconds / 2), 1), _HOPS)
            self._hop = max(math.ceil((length - loop.position) / hops), 1 if tracker.is_long else _USEFUL_JUMP)
        return int(min(spare, math.ceil(self._hop / tracker.stride) or spare))

    def _must_try_draws(self) -> bool:
        """Only now that nothing else stands in the way, since a job that can be replayed keeps its own numbers."""
        draws = self._jumps.job.picks.draws
        draws.is_wanted = True
        return draws.are_untried

    def _agree(self, iterations: int) -> int:
        """Ranks say how far they could go, and jump an iteration later, when its collectives have let all speak."""
        meter, position = self._meter, self._loop.position
        has_met, self._collectives = meter.collectives > self._collectives, meter.collectives
        peers = meter.peers
        if peers is None or (peers.world_size and (peers.store is None or meter.collectives == self._first_collective)):
            return iterations
        if peers.store is None:
            return 0
        store: Any = peers.store
        agreed, name = 0, f"{self._name} {self._stride}"
        if self._has_proposed:
            keys = [f"{name} {position - self._stride} {rank}" for rank in range(peers.world_size)]
            own_view = min(int(store.get(key)) for key in keys) - 1 if store.check(keys) else 0
            agreed = int(store.compare_set(f"{name} {position}", "", str(own_view)))
        self._has_proposed = has_met and iterations > 1 and not agreed
        if self._has_proposed:
            store.set(f"{name} {position} {peers.rank}", str(iterations))
        return agreed

    def _jump(self, tracker: Tracker, iterations: int) -> None:
        jumps, loop, count = self._jumps, self._loop, iterations * tracker.stride
        for listener in jumps.hooks.loops.on_jump:
            listener(loop, count)
        if loop.skip:
            loop.skip(count)
        loop.position, self._may_cut_pause = loop.position + count, True
        self._window = time.monotonic(), loop.position
        self._meter.jumped_iterations += count
        self._inner_jumps = self._meter.jumped_iterations
        self._meter.jumped_steps += tracker.steps.steps_in(iterations)
        self._meter.steps += tracker.backward_passes.steps_in(iterations)
        jumps.unseen_growth_bytes += iterations * tracker.growth_bytes_each
        jumps.true_names.note_jump(self._lasting.drifts.trails, tracker.histories.even)
        if loop.site not in jumps.made:
            stack = frames.user_places(frames.current())
            is_own_place = frames.is_users[loop.site.file] or not stack or syntax.is_console_script(stack[-1].file)
            place = syntax.place(*loop.site[:2]) if is_own_place else stack[-1]
            jumps.made[loop.site] = Jump(place, 0, stack)
        made = jumps.made[loop.site]
        jumps.made[loop.site] = dataclasses.replace(made, iterations=made.iterations + count)

"""Watches a loop from one iteration to the next, and says how many iterations could be left out with nothing lost.

An iteration here may be several of the loop's own, its stride, so that what counts every fourth one counts evenly.
"""

import math
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from ...operators.costs import MIB
from ...probe import frames, threads
from ...probe.loops import untaken_branches
from ...probe.loops.iterators import Loop
from ...probe.loops.loaders import Loaders
from ...probe.work_meter import Meter
from . import histories, variables
from .drifts import SHARE_TO_REST, Drifts, Round
from .exhaustion import Exhaustion
from .hidden_state import HiddenState
from .inputs import ModelInputs
from .levels import ContentsReader
from .limits import Limits
from .listings import Listings
from .milestones import ENDLESS_ITERATIONS, Milestones
from .open_files import OpenFiles
from .picks import Picks
from .rare_values import RareValues
from .revisits import Revisits
from .rising_inputs import RisingInputs
from .schedules import Schedules
from .step_rates import StepRate
from .strays import Strays
from .streams import Streams
from .tails import Outlook

_STEPS_OF_A_LONG_ITERATION = 16
_STEADY_ITERATIONS = 8
_SHORTEST_HALVING = 16
_HARMLESS_GROWTH_BYTES = 512 * MIB


class Gauges(NamedTuple):
    """What a tracker watches beside the loop's variables."""

    meter: Meter
    loaders: Loaders
    rare_values: RareValues
    contents: ContentsReader
    inputs: ModelInputs
    picks: Picks
    streams: Streams
    exhaustion: Exhaustion
    steps: Callable[[], int]
    novelties: Callable[[], int]
    in_use_bytes: Callable[[], int]


class Lasting(NamedTuple):
    """What is learnt of one run of a loop, and outlasts the pauses in its tracking."""

    drifts: Drifts
    hidden_state: HiddenState
    rising_inputs: RisingInputs
    limits: Limits
    revisits: Revisits
    listings: Listings
    strays: Strays
    open_files: OpenFiles


class Tracker:
    def __init__(self, job: Gauges, loop: Loop, stride: int, lasting: Lasting) -> None:
        self._job = job
        self._loop = loop
        self.stride = stride
        self._lasting, self._drifts = lasting, lasting.drifts
        self.milestones = Milestones(lasting.limits, lasting.strays, stride)
        self.histories = histories.Histories(self._drifts.directions)
        self.schedules = Schedules(job.contents)
        self.milestones.growing = self.histories.growing
        self.steps, self.backward_passes = StepRate(), StepRate()
        self._backward_passes = job.meter.steps
        self._rises: list[float] = []  # the latest harmless ones, in bytes for each iteration
        self._heads_since_rise = 0
        self.obstacle = ""
        self.waits_only_for_chance = False
        self._has_jumped = False  # at the latest head
        self._quiet = -1  # the iterations in a row that have shown nothing new
        self._unbroken = 0  # and those with no jump between them
        self._steps, self._novelties, self._unread = job.steps(), job.novelties(), job.loaders.new_batches
        self._batches = job.loaders.batches
        self._highest_bytes, self._last_rise = job.in_use_bytes(), 0
        job.picks.watch()
        job.inputs.watch()

    @property
    def is_long(self) -> bool:
        """Whether each iteration is worth several, as an epoch is."""
        return self.steps.latest >= _STEPS_OF_A_LONG_ITERATION

    @property
    def growth_bytes_each(self) -> float:
        return min(self._rises) if len(self._rises) > 2 and self._heads_since_rise < _STEADY_ITERATIONS else 0.0

    def end_iteration(self, frame: FrameType) -> variables.Variables:
        """It runs none of the job's code, so an error in it must not pass for the job's, wherever it starts."""
        try:
            return self._take_stock(frame)
        except Exception as error:
            raise AssertionError(f"a loop could not be watched: {error!r}") from error

    def _take_stock(self, frame: FrameType) -> variables.Variables:
        job, milestones = self._job, self.milestones
        snapshot = variables.take(frame, self._loop.streams)
        files = job.picks.reachable.from_loop(frame, snapshot.definitions)
        is_milestone = milestones.has_just_passed_one()
        is_even = self.histories.note(snapshot, is_milestone=is_milestone)
        cycles = milestones.recurring.end_iteration(milestones.now)
        self.schedules.note(snapshot, self.histories.even, milestones.now, cycles)
        self.steps.note(job.steps() - self._steps, cycles)
        self.backward_passes.note(job.meter.steps - self._backward_passes, cycles)
        novelties, unread = job.novelties(), job.loaders.new_batches
        has_grown = self._has_grown()
        is_new = is_milestone or has_grown or novelties != self._novelties
        # Beside a loader, only what is picked at every step counts: the rest is a look at data that it has read.
        batches, trained = job.loaders.batches - self._batches, max(self.backward_passes.latest, 1)
        is_announced = is_new or bool(cycles)
        job.inputs.end_round()
        fewest_picks = trained if batches else 0
        unmet = job.picks.obstacle(is_announced=is_announced, fewest_picks=fewest_picks, rows=job.inputs.rows)
        streams = snapshot.streams
        steps, has_loader = job.meter.whole_steps, batches >= trained
        unmet = job.streams.obstacle(streams, steps, is_announced=is_announced, has_loader=has_loader) or unmet
        is_foretold = is_milestone or bool(cycles)
        unmet = self._find_drift(snapshot, files, is_announced=is_foretold, has_grown=has_grown) or unmet
        tail = self._find_tail(is_announced=is_announced, has_loader=has_loader)
        unsettled = self._find_unsettled_inputs(snapshot, files, has_loader=has_loader, is_foretold=is_foretold) or tail
        if line := job.picks.listed_at:
            unmet = self._lasting.listings.obstacle(line, self.histories.rising_counters(snapshot), milestones) or unmet
            job.picks.listed_at = None
        unmet = milestones.strays.obstacle(snapshot, milestones.horizon) or unmet
        is_new |= self.histories.has_new_counter  # its tests are heard only from now on
        if is_new or unmet or unsettled:
            milestones.recurring.forget_visits()
        self.obstacle = self._find_obstacle(is_reading=unread != self._unread, has_grown=has_grown)
        if not self.obstacle and not has_loader:
            self.obstacle = job.rare_values.obstacle(snapshot, files, self._loop.site[:2], has_jumped=self._has_jumped)
        self.obstacle = self.obstacle or unmet
        awaited = "" if self.obstacle else self._find_untaken_branch() or unsettled
        self.waits_only_for_chance, self.obstacle = bool(awaited), self.obstacle or awaited
        self._novelties, self._unread, self._batches = novelties, unread, job.loaders.batches
        self._quiet = 0 if is_new or self.obstacle or not is_even else self._quiet + 1
        self._unbroken = 0 if is_new else self._unbroken + 1
        return snapshot

    def iterations_to_spare(self) -> float:
        """Infinite if the loop has no known end, and nothing lies ahead."""
        milestones, margin = self.milestones, 0 if self.is_long else 1
        if self._quiet < (2 if self.is_long else 4) or self._unbroken < milestones.cycle_to_run:
            return 0
        next_to_run = min(milestones.next_one(margin), self.schedules.next_due(milestones.now) - margin)
        to_milestone = next_to_run - (milestones.now + 1)
        to_end = self._iterations_left() - 1 - 3 * margin
        if self._job.rare_values.has_buffers and 2 * _SHORTEST_HALVING < to_end < math.inf:
            to_end //= 2  # a bad value that is stored near the end must have the time to be drawn
        to_revisit = self._lasting.revisits.iterations_to_spare(self._loop.position, self.stride, self.histories.even)
        return max(min(to_milestone, to_revisit - margin, to_end), 0)

    def begin_iteration(self, snapshot: variables.Variables, jumped: int) -> None:
        milestones = self.milestones
        milestones.begin_iteration(milestones.now + 1 + jumped)
        milestones.iterations_left = self._iterations_left()
        self.histories.move_on(snapshot, jumped, milestones.iteration)
        self._steps, self._backward_passes = self._job.steps(), self._job.meter.steps
        self._drifts.note_jump(jumped * self.stride, self.stride, self.histories.even)
        self._job.exhaustion.note_jump(self._loop.site, jumped)
        self._has_jumped = bool(jumped)
        if jumped:  # a whole cycle has been seen, or none is needed
            self._unbroken = max(self._unbroken, milestones.cycle_to_run)

    def close(self, frame: FrameType | None) -> None:
        self.milestones.iteration.end()
        self._job.picks.rest()
        if frame is not None:
            histories.restore(variables.take(frame, self._loop.streams))

    def _iterations_left(self) -> float:
        loop = self._loop
        return math.inf if loop.length is None else (loop.length - loop.position) // self.stride

    def _has_grown(self) -> bool:
        """By more than could go on to the loop's end unnoticed."""
        now, in_use_bytes = self.milestones.now, self._job.in_use_bytes()
        rise_bytes = in_use_bytes - self._highest_bytes
        self._heads_since_rise = self._heads_since_rise + 1 if rise_bytes <= 0 else 0
        if rise_bytes <= 0:
            return False
        each_bytes = rise_bytes / max(now - self._last_rise, 1)
        self._highest_bytes, self._last_rise = in_use_bytes, now
        left = self.milestones.horizon
        is_harmless = each_bytes * left <= min(self._job.meter.read_memory().spare_bytes / 4, _HARMLESS_GROWTH_BYTES)
        self._rises = [*self._rises[-2:], each_bytes] if is_harmless else []
        return not is_harmless

    def _find_drift(
        self, snapshot: variables.Variables, files: frozenset[str], *, is_announced: bool, has_grown: bool
    ) -> str:
        self._drifts.note(
            snapshot, files, self.histories.even, Round(self.stride, self._length(), is_announced, has_grown)
        )
        tested = self.milestones.limits.end_round(self._drifts.value_at, is_announced=is_announced)
        dangers = self._drifts.dangers(tested)
        drawn_on = self._job.exhaustion.dangers(
            self._loop.site,
            snapshot.iterators,
            self.milestones.horizon,
            is_next=self._quiet >= 0,
            is_announced=is_announced,
        )
        drawn_on |= self._lasting.open_files.dangers(self._loop.position, self.milestones.horizon * self.stride)
        if is_announced:
            moved = [*filter(self._drifts.has_just_moved, dangers), *drawn_on]
            cycles = self.milestones.recurring.cycles_held_in(self.milestones.now)
            self._lasting.revisits.note(moved, self._loop.position, self.stride, cycles)
        return next(iter((dangers | drawn_on).values()), "") or self._drifts.danger_to_come()

    def _find_unsettled_inputs(
        self, snapshot: variables.Variables, files: frozenset[str], *, has_loader: bool, is_foretold: bool
    ) -> str:
        if self._job.inputs.has_more_sizes and not has_loader:
            return "its model may treat each size in its own way, and had not yet met them all"
        ran, rest = (self._drifts.iterations_run, self._job.meter.whole_steps), SHARE_TO_REST * self._length()
        lasting, is_foretold = self._lasting, is_foretold or self._has_jumped
        hidden = lasting.hidden_state.obstacle(snapshot, files, self.histories.even, ran, rest, has_loader=has_loader)
        counts = {} if has_loader else self._drifts.counts
        return lasting.rising_inputs.obstacle(counts, ran[0], rest, is_foretold=is_foretold) or hidden

    def _find_tail(self, *, is_announced: bool, has_loader: bool) -> str:
        picks, memory = self._job.picks, self._job.meter.read_memory()
        left = min(self._iterations_left(), ENDLESS_ITERATIONS)
        room = 1 + memory.spare_bytes / memory.transient_bytes if memory.transient_bytes else math.inf
        return picks.tails.obstacle(Outlook(left, is_announced, has_loader, room, picks.draws.ends))

    def _find_untaken_branch(self) -> str:
        untaken = untaken_branches.never_taken({self._loop.site}, only_by_chance=True, called=self.milestones.branches)
        lines = map(frames.shown, untaken)
        return next((f"chance or the clock decides the branch at {at}, which had not yet run" for at in lines), "")

    def _length(self) -> float:
        loop = self._loop
        return loop.length or loop.position + max(self.milestones.single, default=0) * self.stride

    def _find_obstacle(self, *, is_reading: bool, has_grown: bool) -> str:
        if is_reading:
            return "its data had not all been read"
        if has_grown:
            return "its GPU memory was still growing"
        stepped, gap = self.schedules.latest
        if name := self.histories.unmovable or (gap == 1 and stepped):
            return f"`{name}` moves on in each iteration, and only the job can move it"
        if any(map(threads.users_line, threads.stacks(but_this=True))):
            return "another thread of the job runs beside it"
        return next(iter(self.milestones.obstacles.values()), "")

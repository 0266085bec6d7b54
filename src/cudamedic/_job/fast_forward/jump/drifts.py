"""Finds what drifts: a number that the job builds up unevenly, a container's length or contents, a depth of wrappers.

A jump would leave it behind, so that ids never outgrow their embedding, and a pool never runs out. So it must come to
rest first, if it goes into the model, holds GPU memory, or is a length that only falls. One that moves only when a
recurring test holds, as in every 1,000th iteration, needs only those iterations to run. One that data or chance may
move is not at rest just because it has yet to move.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from ...._core.source import accumulators
from ...._core.source.buildups import NUMBERS, Buildup
from ...._core.source.subjects import Subject
from ...._core.source.syntax import Line
from ...probe import frames
from ...probe.loops.iterators import Loop
from . import nesting
from .levels import SMALL, ContentsReader, Level
from .trails import LENGTHS, Swings, Trail
from .variables import Variables, has_tracked_items

SHARE_TO_REST = 1 / 100  # of the loop's iterations, which must really run with no new extreme
_FEWEST_TO_REST = 64
_UNEVEN_MOVES = 4  # fewer may come before a counter's period is known


class Round(NamedTuple):
    """A watched iteration."""

    stride: int
    loop_length: float
    is_announced: bool  # a counter has foretold it
    has_grown: bool  # in GPU memory


class Drifts:
    """Follows one run of one loop, across the pauses in its tracking."""

    def __init__(self, loop: Loop, contents: ContentsReader, iterations_left: Callable[[float], float]) -> None:
        """`iterations_left` is given the loop's length, and counts its later runs too."""
        self._loop = loop
        self._contents = contents
        self._iterations_left = iterations_left
        self._left = self._rest = 0.0
        self._trails: dict[int, Trail] = {}
        self._drifting: dict[int, Trail] = {}
        self._unheard: list[Trail] = []
        self._untracked: set[int] = set()  # the paths to what is no plain number, so that its tests go unheard
        self._growing: set[str] = set()
        self._dicts: dict[str, bool] = {}  # by name: whether it has a default
        self._now = self._jumped = 0  # the iterations that have really run, and the others
        self._has_just_jumped = False
        self._files = frozenset[str]()
        self._counters: set[str] = set()
        self._unmoved: list[Level] = []
        self._moved: set[str] = set()

    @property
    def iterations_run(self) -> int:
        return self._now

    @property
    def directions(self) -> dict[int, int]:
        """Of the numbers that have moved unevenly, and only one way."""
        uneven = ((path, each) for path, each in self._trails.items() if each.uneven_moves)
        return {path: 1 if True in each.directions else -1 for path, each in uneven if len(each.directions) == 1}

    @property
    def counts(self) -> dict[int, Trail]:
        """The integers and lengths that drift one way."""
        uneven = ((path, each) for path, each in self._drifting.items() if each.uneven_moves)
        return {path: each for path, each in uneven if len(each.directions) == 1 and each.is_count}

    @property
    def trails(self) -> Iterable[tuple[int, Trail]]:
        return self._trails.items()

    def value_at(self, path: int) -> float | None:
        return self._trails[path].level.value if path in self._trails else None

    def note_jump(self, iterations: int, stride: int, even: Collection[int]) -> None:
        for path, trail in self._trails.items() if iterations else ():
            if trail.directions and path not in even:
                trail.left_behind_in = stride
        self._jumped, self._has_just_jumped = self._jumped + iterations, bool(iterations)

    def note(self, snapshot: Variables, files: frozenset[str], even: Collection[int], latest: Round) -> None:
        """`even` has the numbers that a jump moves."""
        stride, self._files = latest.stride, files
        now = self._loop.position - self._jumped
        is_next, self._now = now - self._now == stride, now
        self._rest, self._drifting = max(SHARE_TO_REST * latest.loop_length, _FEWEST_TO_REST), {}
        dicts = ((name, type(each)) for each, name in snapshot.filled.values() if issubclass(type(each), dict))
        self._dicts = {name: hasattr(kind, "__missing__") for name, kind in dicts}
        self._left, self._unmoved, self._unheard = self._iterations_left(latest.loop_length), [], []
        for path, level in self._levels_in(snapshot, even):
            trail = self._trails.get(path) or Trail(level, level.value, level.value, now, now, Swings(level.value))
            self._trails[path] = trail
            if path in snapshot.objects and level.value != trail.level.value:
                trail.is_wrapped = nesting.holds(snapshot.objects[path], trail.level.value)
            has_moved = trail.has_new_extreme(level, now, self._loop.position, is_next=is_next)
            is_even = path in even and not trail.steps.are_random
            trail.has_shown_moves |= (has_moved and is_next) or len(trail.directions) > 1
            if trail.has_shown_moves or (trail.directions and is_even):
                self._moved.update(level.names)
                self._counters.update([level.name] if is_even and not trail.uneven_moves else ())
            elif level.buildup not in (Buildup.OF_ARRAY, Buildup.OF_CONTENTS) and level.has_room:
                self._unmoved.append(level)
            if has_moved:
                self._growing.update(level.names if level.buildup in LENGTHS else ())
                if is_next and not (latest.is_announced or self._has_just_jumped or is_even):
                    trail.uneven_moves[stride] += 1
                    trail.has_missed_moves |= trail.left_behind_in == stride
            trail.rises += latest.has_grown and bool(trail.uneven_moves) and now - trail.moved_at <= stride
            is_moved_by_jump = is_even and trail.uneven_moves[stride] < _UNEVEN_MOVES and not trail.has_missed_moves
            is_restless = (has_moved and is_next) or (trail.uneven_moves and not trail.is_at_rest(now, self._rest))
            if is_restless and not (trail.starts_again or is_moved_by_jump):
                self._drifting[path] = trail
            if path in snapshot.numbers and type(level.value) is int and level.buildup is not Buildup.OF_ITEM:
                trail.watched_moves += has_moved and is_next
                if trail.watched_moves < 2 and len(trail.directions) < 2 and now - trail.moved_at < self._rest:
                    self._unheard.append(trail)

    def dangers(self, tested: dict[int, Line]) -> dict[int, str]:
        """By the path to what drifts. `tested` has the numbers with a limit ahead: see limits.py."""
        found = ((path, tested.get(path) or self._unheard_test(path)) for path in self._drifting)
        return {path: danger for path, line in found if (danger := self._danger_of(self._drifting[path], line))}

    def has_just_moved(self, path: int) -> bool:
        return self._trails[path].moved_at == self._now

    def danger_to_come(self) -> str:
        """Of what has yet to show how it moves; or nothing."""
        movers = accumulators.moved_by_data(self._files, self._loop.site[:2], frozenset(self._counters))
        return self._danger_of_unmoved(movers) or self._danger_of_unheard(movers) or self._danger_of_dates()

    def _danger_of_dates(self) -> str:
        """Even one that follows from a counter may be a leap day, or the end of a month."""
        dates = (trail.level for trail in self._trails.values() if trail.level.is_date and trail.directions == {True})
        return next((f"`{each.name}` goes through the calendar, whose days are not alike" for each in dates), "")

    def _unheard_test(self, path: int) -> Line | None:
        trail = self._trails[path]
        is_unheard = path in self._untracked and trail.level.buildup in (*NUMBERS, Buildup.OF_CONTENTS)
        return self._first_test(_subject_of(trail)) if is_unheard else None

    def _danger_of_unheard(self, movers: dict[str, Line]) -> str:
        """A count of episodes, say, may be tested only when it moves."""
        for trail in self._unheard:
            name = trail.level.name
            if name in movers and (trail.directions or trail.level.value):
                counting = frames.shown(movers[name])
                return f"{counting} counts in `{name}`, and what follows from that had not yet been seen"
        return ""

    def _danger_of_unmoved(self, movers: dict[str, Line]) -> str:
        named = ((name, each) for each in self._unmoved for name in (each.name, *each.aliases) if name in movers)
        for name, level in named:
            if name not in self._moved and (line := self._first_use(Subject(level.names, level.buildup))):
                return f"{frames.shown(line)} uses `{name}`, which {frames.shown(movers[name])} may move on at any time"
        return ""

    def _danger_of(self, trail: Trail, tested_at: Line | None) -> str:
        """An index into what grows along with it, as into a replay buffer, is always good. So is a dict's new key."""
        level = trail.level
        if trail.is_running_out:
            return f"`{level.name}` keeps shrinking, and may run out"
        if trail.holds_memory:
            return f"its GPU memory was still growing, with `{level.name}`"
        if trail.is_wrapped:
            return f"`{level.name}` is wrapped again and again, and may get too deep"
        if level.limit:
            return level.limit
        if tested_at and len(trail.directions) == 1:
            return f"{frames.shown(tested_at)} tests a number that moves unevenly, `{level.name}`"
        if trail.may_outgrow_type(self._now, self._left) and (change := self._first_change(level.names, level.buildup)):
            return f"{frames.shown(change)} adds to `{level.name}`, which may outgrow {level.ceiling_of}"
        if level.is_setting:
            change = self._first_change(level.names, level.buildup)
            return (
                f"{frames.shown(change)} changes a layer's `{level.name}`, which only the job can move on"
                if change
                else ""
            )
        found = accumulators.uses(self._files, self._loop.site[:2], _subject_of(trail))
        harmless = self._growing | {
            use.container
            for use in found
            if use.container in self._dicts and (use.is_store or self._dicts[use.container])
        }
        uses = [use for use in found if use.container not in harmless]
        if not trail.is_growing:
            uses = [use for use in uses if not use.takes_any_small]
        if trail.directions != {False}:
            uses = [use for use in uses if not use.takes_any_but_zero]
        if trail.decay.log_each and not trail.decay.vanishes(level.value, self._left):
            uses = [use for use in uses if use.is_rounded]  # otherwise it keeps its sign, and any size will do
        if level.is_of_fractions and len(trail.directions) > 1 and self._now - trail.moved_at >= self._rest:
            uses = [use for use in uses if not use.takes_any_fraction]  # it may wander, but does not blow up
        line = min((use.line for use in uses), default=None)
        return f"{frames.shown(line)} uses `{level.name}`, which only the job can move on" if line else ""

    def _levels_in(self, snapshot: Variables, even: Collection[int]) -> Iterator[tuple[int, Level]]:
        """Contents take time to read, so only those that matter are. Beside a counter, each item goes by itself."""
        self._untracked = snapshot.levels.keys() - snapshot.numbers.keys()
        yield from snapshot.levels.items()
        with_counters = {id(snapshot.numbers[path].holder) for path in even}
        for path, (value, _) in snapshot.filled.items():
            if id(value) in with_counters and has_tracked_items(value):
                continue
            length = snapshot.levels[path]
            subject = Subject(length.names, Buildup.OF_CONTENTS)
            is_untracked = not has_tracked_items(value) and self._first_test(subject)
            is_small = length.buildup is Buildup.OF_ARRAY and length.value <= SMALL
            may_change_unseen = is_small and not accumulators.is_set(self._files, self._loop.site[:2], subject)
            may_wrap = length.ceiling < math.inf and self._first_change(subject.names, subject.buildup)
            if is_untracked or may_change_unseen or may_wrap or self._first_use(subject):
                for place, level in enumerate(self._contents.levels_of(value, length)):
                    self._untracked.update([hash((path, "contents", place))] if is_untracked else ())
                    yield hash((path, "contents", place)), level

    def _first_change(self, names: frozenset[str], buildup: Buildup) -> Line | None:
        return accumulators.first_change(self._files, self._loop.site[:2], Subject(names, buildup))

    def _first_test(self, subject: Subject) -> Line | None:
        return accumulators.first_test(self._files, self._loop.site[:2], subject)

    def _first_use(self, subject: Subject) -> Line | None:
        found = accumulators.uses(self._files, self._loop.site[:2], subject, only_first=True)
        return min((use.line for use in found), default=None)


def _subject_of(trail: Trail) -> Subject:
    level = trail.level
    return Subject(level.names, level.buildup, len(trail.directions) == 1 and level.buildup not in LENGTHS)

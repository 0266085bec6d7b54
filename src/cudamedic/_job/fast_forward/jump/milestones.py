"""Learns, from what the job asks of its tracked counters, in which later iterations an answer would change.

A test such as `step == 5000` or `epoch > 10` gives one milestone. For one that recurs, see recurring.py.
"""

import ast
import contextlib
import dis
import itertools
import math
import operator
import reprlib
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from ...._core.source import syntax
from ...._core.tracebacks import is_ours
from ...probe import frames
from .counters import Motion, apply, forget_derivations, is_moving, look_ahead, motion_of, track
from .limits import Limits
from .recurring import RecurringTests
from .rounds import Rounds
from .stand_ins import Operation, plain
from .strays import Strays
from .tables import Tables, is_table, keys_at, keys_in

RELAYS_ERRORS = True  # see _core/patching.py

ENDLESS_ITERATIONS = 10_000_000  # what a loop with no known end is taken to run
_LONGEST_CYCLE_TO_RUN = 2000  # iterations
_MOST_ITERATIONS_IN_A_CYCLE = 16_000  # of the loop's own, if it is watched in strides
_MAX_ROUNDINGS = 200  # a quotient that changes more often than this is not followed to each change
_FURTHEST_LOOK_AHEAD = 200_000  # iterations
_LOOK_AHEAD_SECONDS = 1.0  # after which the milestone is put where the look has got to
_INERT = (int, float, str, list, tuple, set, frozenset, range, dict)
_INERT_MODULES = "numpy", "datetime", "decimal"
_NOT_INERT = object()
_COMPARES = dis.opmap["COMPARE_OP"]


class Milestones:
    """Iterations are counted from the start of the tracking."""

    def __init__(self, limits: Limits, strays: Strays, stride: int = 1) -> None:
        self.limits = limits
        self.strays = strays
        strays.pass_milestone()  # one may have come while nothing watched
        self.longest_cycle = min(_LONGEST_CYCLE_TO_RUN, _MOST_ITERATIONS_IN_A_CYCLE // stride)
        self.now = 0
        self.iterations_left = math.inf
        self.single: set[int] = set()
        self._phase_ends: set[int] = set()  # the iterations before some of them
        self.periods: set[int] = set()  # the short ones, in iterations
        self.obstacles: dict[Any, str] = {}  # what the job tests or reads, and no jump can move truly
        self._cycles: dict[int, Rounds] = {}  # of the remainders whose every value matters
        self._round = 0
        self.growing: dict[int, frozenset[int]] = {}  # the ids of containers, with the paths to the user's
        self._measuring_growth: dict[Any, Motion] = {}  # the calls of `len` that have met one
        self.waves: set[Any] = set()
        self.remainders: dict[Any, set[int]] = defaultdict(set)  # of known functions: the values that were met
        self.tables = Tables()
        self.recurring = RecurringTests()
        self._first_seen: dict[Any, int] = {}
        self._foreseen: dict[Any, tuple[int, Any]] = {}  # for each test of a known function: until when, what answer
        self.branches: set[tuple[str, int]] = set()  # by chance, in functions that the loop has called
        self.iteration = Iteration(self)

    def begin_iteration(self, number: int) -> None:
        self.iteration.end()
        now, self._round = self._round, self._round + 1
        for cycle, heard in list(self._cycles.items()):
            heard.end(now, is_announced=False)
            if heard.is_overdue(now):
                del self._cycles[cycle]
        self.now, self.iteration = number, Iteration(self)
        if min(self.single, default=math.inf) <= number:
            self.strays.pass_milestone()

    @property
    def horizon(self) -> float:
        """The iterations that are left. If the loop does not say, as far as its last milestone."""
        if self.iterations_left < math.inf:
            return self.iterations_left
        return max(self.single, default=self.now + ENDLESS_ITERATIONS) - self.now

    @property
    def cycle_to_run(self) -> int:
        """So many iterations must run in a row."""
        return max(self._cycles.copy(), default=0)

    def note_cycle(self, cycle: int) -> None:
        self.periods.add(cycle)
        self._cycles.setdefault(cycle, Rounds(self._round)).last = self._round

    def has_just_passed_one(self) -> bool:
        passed = {milestone for milestone in self.single if milestone <= self.now}
        self.single -= passed
        self._phase_ends -= {milestone - 1 for milestone in passed}
        return bool(passed)

    def has_seen_before(self, test: Any) -> bool:
        """In an earlier iteration. Until then its other side may be a metric, which is new each time, and no limit."""
        return self._first_seen.setdefault(test, self.now) != self.now

    def next_one(self, margin: int) -> float:
        """The next iteration that must run, with a margin before each milestone."""
        end = self.now + int(self.horizon) - 1 if self.iterations_left < math.inf or self.single else None
        due = (
            *self.recurring.due(self.now, self.now + self.horizon, self.cycle_to_run),
            *self.recurring.last_times(self.now, self._phase_ends, end),
        )
        return min((*self._phase_ends, *(each - margin for each in (*self.single, *due))), default=math.inf)

    def add(self, distance: float, slope: float, *, ends_phase: bool = False) -> None:
        """A milestone for when a counter will have moved so far. A phase is at its extreme in its last iteration."""
        iterations = distance / slope
        if 0 <= iterations < self.iterations_left:
            self.single.add(milestone := self.now + max(math.ceil(iterations), 1))
            self._phase_ends.update([milestone - 1] if ends_phase else ())

    def foresee(self, site: Any, answer: Callable[[int], Any]) -> None:
        """A milestone for when the answer to a test will change. Each iteration up to it is tried."""
        now, (until, foreseen) = answer(0), self._foreseen.get(site, (0, None))
        if until > self.now and (type(now) is not bool or now is foreseen):  # or else the job has moved its limit
            return
        count, deadline = 1, time.monotonic() + _LOOK_AHEAD_SECONDS
        furthest = min(self.iterations_left, _FURTHEST_LOOK_AHEAD)
        with contextlib.suppress(Exception):  # the job will meet that too
            while count < furthest and answer(count) == now and time.monotonic() < deadline:
                count += 1
        self._foreseen[site] = self.now + count, now
        self.add(count, 1, ends_phase=True)

    # The hooks that `rewrite` puts in the user's code.

    apply, operators = staticmethod(apply), operator

    def keep(self, site: Any, position: int, operand: Any) -> None:
        kept = self.iteration.operands.setdefault((threading.get_ident(), site), {})
        if type(operand) is Tensor and (scalar := self.strays.contents.copy_of_scalar(operand)) is not None:
            operand = scalar
        kept[position] = operand if _is_inert(operand) else _NOT_INERT

    def operands_of(self, site: Any, test: Callable[..., Any]) -> tuple[Any, ...]:
        """Nothing unless all are inert. One that a chain of comparisons has not reached is None, on which it fails."""
        kept = self.iteration.operands.pop((threading.get_ident(), site), {})
        is_usable = kept and not any(each is _NOT_INERT for each in kept.values())
        return tuple(map(kept.get, range(test.__code__.co_argcount))) if is_usable else ()

    def try_ahead(self, test: Callable[..., Any], is_condition: bool, operands: tuple[Any, ...]) -> None:
        """A test that reads a counter in C, as `str(step) in saves` does, is tried with the counter's later values."""
        if not any(map(is_moving, operands)):
            return
        questions = self.iteration.questions
        try:
            answer = test(*operands)
            answer = bool(answer) if is_condition else answer
        except Exception:  # it may be one of several elements
            return
        if self.iteration.questions != questions or motion_of(answer) or getattr(answer, "ndim", None):
            return
        site = test.__code__, *(reprlib.repr(each) for each in operands if not is_moving(each))
        ahead, motions = look_ahead(test, operands)
        is_foreseeable = motions and all(motion.is_even or motion.ahead for motion in motions)
        if is_foreseeable and self.has_seen_before(site):
            self.foresee(site, (lambda count: bool(ahead(count))) if is_condition else ahead)

    def meet_branch(self, branch: tuple[str, int]) -> None:
        """A chance of zero is a switch that is off."""
        frame = sys._getframe(1)
        tests = [block.test for block in syntax.enclosing(*branch) if isinstance(block, ast.If)]
        names = filter(None, (syntax.dotted_name(node) for test in tests[-1:] for node in ast.walk(test)))
        values = (frames.look_up(frame, name) for name in names)
        if not any(type(value) in (int, float) and value == 0 for value in values):
            self.branches.add(branch)

    def note_index(self, frame: FrameType, container: Any, index: Any) -> bool:
        """Whether a counter is a part of it."""
        if isinstance(container, dict) and (motion := motion_of(index)):
            self.iteration.looked_up(frame, plain(index), motion, keys_in(container))
        parts = index if type(index) is tuple else [index]
        bounds = [bound for part in parts for bound in ((part.start, part.stop) if type(part) is slice else [part])]
        for bound in () if isinstance(container, dict) else bounds:
            self.iteration.read_at(container, bound, is_whole_index=bound is index)
        return any(map(motion_of, bounds))

    def measuring(self, length_of: Callable[..., Any]) -> Callable[..., Any]:
        def measure(container: Any) -> Any:
            own = getattr(type(container), "__len__", None)
            if hasattr(own, "__code__") and type(plain(length := own(container))) is int and length >= 0:  # type: ignore[misc]
                return length
            call = frames.instruction_of(sys._getframe(1))
            if id(container) in self.growing:  # a later call may get its successor, which `sorted` has made
                self._measuring_growth[call] = Motion(1, is_even=False, sources=self.growing[id(container)])
            return track(len(container), self._measuring_growth.get(call), self.iteration)

        return measure if length_of is len else length_of


class Iteration:
    """Hears what is asked of the counters in one iteration."""

    def __init__(self, milestones: Milestones) -> None:
        self._milestones = milestones
        self.is_current = True
        self.questions = 0  # that it has heard, and that give milestones of their own
        self.operands: dict[Any, dict[int, Any]] = {}  # of the tests that are being made, by thread and site

    def end(self) -> None:
        self.is_current = False
        self.operands.clear()
        forget_derivations()

    def compared(self, frame: FrameType, test: Operation, value: Any, motion: Motion, other: Any) -> None:
        milestones, is_users = self._milestones, frames.is_users[frame.f_code.co_filename]
        self.questions += 1
        site, is_equality = (frame.f_code, frame.f_lasti, other), test in (operator.eq, operator.ne)
        if isinstance(value, float) and not milestones.has_seen_before(site):
            return
        if not (motion.is_even or is_users):
            return
        if ahead := motion.ahead:
            milestones.foresee(site, lambda count: test(ahead(count), other))
        elif motion.period and motion.sources:
            distance = (other - value) * math.copysign(1, motion.slope) % motion.period
            is_reached = is_equality and 0 <= other < motion.period
            milestones.limits.hear_remainder(
                site, frames.line_of(frame), motion, distance if is_reached else motion.period
            )
        elif motion.period and is_equality:
            milestones.recurring.note((*site, motion.period), milestones.now, value, motion, other)
        elif (steady := self.unwrapped(value, motion)) is None or not math.isfinite(other - value):
            pass
        elif steady.is_even:
            if not is_equality or (value != other and (other - value) % steady.slope == 0):
                milestones.add(other - value, steady.slope, ends_phase=is_users and not is_equality)
        elif frame.f_code.co_code[frame.f_lasti] == _COMPARES:
            milestones.obstacles.pop(site, None)
            is_quotient = abs(steady.slope) < 1  # as in `tokens // 1000 != saved`; a `phase == 1` may hold for good
            is_on_the_brink = test(value, other) != test(value + steady.slope, other)
            is_ahead = (other - value) * steady.slope > 0 or (is_on_the_brink and (is_quotient or not is_equality))
            milestones.limits.hear(site[:2], frames.line_of(frame), steady, is_ahead=is_ahead)
            if is_ahead and not steady.sources:
                milestones.obstacles[site] = f"{frames.shown_at(frame)} tests a number that moves unevenly"

    def swung(self, site: Any, angle: float, motion: Motion) -> None:
        """A wave is at its extremes where its angle is a multiple of pi. The next two such places must run."""
        if site not in self._milestones.waves and not motion.period and self._milestones.has_seen_before(site):
            self._milestones.waves.add(site)
            distance = -angle % math.copysign(math.pi, motion.slope)
            for turns in (0, 1):
                self._milestones.add(distance + math.copysign(turns * math.pi, motion.slope), motion.slope)

    def wrapped(self, value: int, motion: Motion, period: int) -> Motion | None:
        if motion.is_even and motion.slope % period == 0:
            self.questions += 1
            return None
        if motion.is_even:
            self._milestones.periods.add(period // math.gcd(int(motion.slope), period))
        return motion._replace(period=period)

    def unwrapped(self, value: Any, motion: Motion) -> Motion | None:
        """For any use of a remainder but a test for equality. Within a long period it is a counter like any other."""
        if motion.dividend and len(met := self._milestones.remainders[motion.period, motion.slope]) < motion.period:
            met.add(value)
            self.questions += 1
            self._milestones.foresee((motion.period, motion.slope), motion.dividend)
        if not motion.period or not motion.is_even:
            return None if motion.period else motion
        self.questions += 1
        cycle = motion.period // math.gcd(int(motion.slope), motion.period)
        if cycle <= self._milestones.longest_cycle:
            self._milestones.note_cycle(cycle)
            return None
        self._milestones.add((motion.period if motion.slope > 0 else -1) - value, motion.slope)
        return Motion(motion.slope)

    def rounded(self, value: float, motion: Motion) -> Motion | None:
        if not motion.is_even or motion.slope == int(motion.slope):
            return Motion(int(motion.slope)) if motion.is_even else motion._replace(ahead=None)
        self.questions += 1
        milestones, gap = self._milestones, 1 / abs(motion.slope)
        if milestones.iterations_left > _MAX_ROUNDINGS * gap and gap < _LONGEST_CYCLE_TO_RUN:
            return Motion(motion.slope, is_even=False)
        # A hair less, since the quotient was rounded.
        milestones.add((math.floor(value) + (motion.slope > 0) - value) * (1 - 1e-9), motion.slope)
        return None

    def hashed(self, frame: FrameType, value: Any, motion: Motion) -> None:
        """As `epoch in schedule` does. Each key of a dict or set on that line is taken for a limit."""
        frame = next((each for each in frames.upwards(frame) if not is_ours(each.f_code.co_filename)), frame)
        self.looked_up(frame, value, motion, keys_at(frame))

    def looked_up(self, frame: FrameType, value: Any, motion: Motion, keys: set[int]) -> None:
        if not (steady := self.unwrapped(value, motion)) or not keys:
            return
        if (ahead := steady.ahead) and frames.is_users[frame.f_code.co_filename]:
            self.questions += 1
            site = frame.f_code, frame.f_lasti, len(keys)
            self._milestones.foresee(site, lambda count: key if (key := ahead(count)) in keys else None)
            return
        for key in keys:
            self.compared(frame, operator.eq, value, steady, key)
        ahead_in_keys = itertools.takewhile(lambda n: value + n * steady.slope in keys, itertools.count())
        if steady.is_even and (run := len(list(ahead_in_keys))) > 1:  # or else the job may add each key as it goes
            self._milestones.add(run, 1)

    def read_at(self, container: Any, index: Any, *, is_whole_index: bool) -> None:
        if not (motion := motion_of(index)) or not (steady := self.unwrapped(plain(index), motion)):
            return
        start, slope = plain(index), int(steady.slope)
        if is_table(container) and is_whole_index and steady.is_even and 0 <= start < len(container) and slope > 0:
            self._milestones.add(self._milestones.tables.next_to_read(container, start, slope) - start, slope)
        else:
            self._milestones.obstacles["data"] = "each iteration reads other data"


def _is_inert(value: Any) -> bool:
    """Whether a test can use it any number of times, with no effect on the job."""
    if type(value) is Tensor:
        return value.is_cpu and not value.requires_grad
    return isinstance(value, _INERT) or value is None or type(value).__module__ in _INERT_MODULES

"""Follows the loops that `rewrite` has hooked. They give the job every item, unless a jump moves them on."""

import contextlib
import itertools
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple, Protocol

from ..work_meter import Meter
from .endless import MAX_ITEMS_TO_DRAIN, Counted, is_endless, within_bar

RELAYS_ERRORS = True  # see _core/patching.py

# A loop that has run this often without using a GPU is left alone from then on, so that plain Python stays quick.
_IDLE_RUNS = 20


class Site(NamedTuple):
    file: str
    line: int
    can_leave: bool = True  # by its test, a `break`, a `return` or an exit


class LibraryLoop(NamedTuple):
    """What an integration can read off the frame of a library's loop."""

    length: Callable[[FrameType], int | None] | None = None
    has_stopped_early: Callable[[FrameType], bool] | None = None


class JumpFollower(Protocol):
    """Whoever may make a loop jump."""

    @property
    def is_tracking(self) -> bool: ...
    def begin_iteration(self, frame: FrameType) -> None: ...
    def counter(self, value: int, step: int) -> int: ...
    def close(self, frame: FrameType | None) -> None: ...


def length_of(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:  # it is the job's own `__len__`, called at a time that the job did not choose
        return None


class Loop:
    """One run of one loop, or one pass over a loader."""

    def __init__(self, site: Site, steps: int, collectives: int, find_length: Callable[[], int | None]) -> None:
        self.site = site
        self.thread = threading.get_ident()
        self.length: int | None = None
        self.position = 0  # the iterations that have begun, or have been jumped over
        self.first_steps = self.steps_at_head = steps
        self.position_at_head = 0
        self.head_number = 0  # when it was last at its head, by a count that all loops share
        self.tries = 0  # its length, if it runs over a range
        self.is_pass = False
        self.only_feeds = False  # another loop takes its items, and says how many
        self.first_collective = collectives
        self.find_length: Callable[[], int | None] | None = find_length
        self.skip: Callable[[int], None] | None = None  # drops so many items, if they are only numbers
        self.streams: tuple[Any, ...] = ()  # what it runs over that never ends
        self.source_id = 0  # of what it runs over
        self.has_used_gpu = self.has_run_out = False
        self.follower: JumpFollower | None = None


class Loops:
    """The hooks that `rewrite` puts in loops, and the loops that are running."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.running: list[Loop] = []  # the outermost first
        self.gpu_sites: set[Site] = set()
        self.steps: Callable[[], int] = lambda: 0
        self.follow: Callable[[Loop], JumpFollower | None] = lambda _loop: None  # asked once a loop has used a GPU
        self.on_close: list[Callable[[Loop, FrameType | None], None]] = []
        self.on_iteration: list[Callable[[Loop], None]] = []  # after one that used a GPU
        self.on_jump: list[Callable[[Loop, int], None]] = []  # before it moves on by so many iterations
        self.hear_tries: Callable[[Loop], None] | None = None  # of any loop that can be left early
        self.in_libraries: dict[tuple[str, int], LibraryLoop] = {}
        self._heads = itertools.count()
        self._runs: Counter[tuple[str, int, bool]] = Counter()
        self._unfinished: tuple[int, int | None] = 0, None  # the steps done and left, when a loop was last left early

    def open(self, site: Site, find_length: Callable[[], int | None]) -> Loop:
        loop = Loop(site, self.steps(), self.meter.collectives, find_length)
        loop.head_number = next(self._heads)
        self.running.append(loop)
        return loop

    def close(self, loop: Loop, frame: FrameType | None) -> None:
        if loop in self.running:
            if loop.position < (loop.length or 0) and self.steps() > max(loop.first_steps, self._unfinished[0]):
                self._unfinished = self.steps(), self.steps_left()
            self.running.remove(loop)
            if self.hear_tries and loop.site.can_leave and not loop.is_pass:
                self.hear_tries(loop)
            loop.find_length, loop.skip, loop.streams = None, None, ()
            if loop.follower:
                loop.follower.close(frame)
            for listener in self.on_close if loop.has_used_gpu or self.steps() > loop.first_steps else ():
                listener(loop, frame)
            loop.follower = None

    def begin_iteration(self, loop: Loop, frame: FrameType) -> None:
        """After one that used a GPU."""
        for listener in self.on_iteration:
            listener(loop)
        self.meter.end_iteration()
        if not loop.has_used_gpu:
            loop.has_used_gpu = True
            self.gpu_sites.add(loop.site)
            for other in list(self.running):
                if (find := other.find_length) and other.thread == loop.thread:
                    other.find_length, other.length = None, find()
            loop.follower = self.follow(loop)
        if self.meter.steps and self.steps() > loop.first_steps:
            self.meter.training_loops.add(loop.site[:2])
        if loop.follower:
            loop.follower.begin_iteration(frame)
        for other in () if loop.is_pass else self.running:
            other.only_feeds |= other.is_pass and other.head_number > loop.head_number and other.thread == loop.thread
        loop.steps_at_head, loop.position_at_head, loop.head_number = self.steps(), loop.position, next(self._heads)

    def _is_idle(self, site: tuple[str, int, bool]) -> bool:
        self._runs[site] += 1
        return self._runs[site] > _IDLE_RUNS and site not in self.gpu_sites and not (self.hear_tries and site[2])

    def each(self, site: tuple[str, int, bool], items: Iterable[Any]) -> Iterable[Any]:
        return items if self._is_idle(site) else _Items(self, Site(*site), items)

    def each_numbered(self, site: Any, number: Any, items: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        """`enumerate`, whose count moves on with a jump."""
        if number is not enumerate or self._is_idle(site):
            return self.each(site, number(items, *args, **kwargs))
        return _Items(self, Site(*site), items, next(enumerate([None], *args, **kwargs))[0])

    def repeat(self, site: tuple[str, int, bool]) -> Iterable[tuple[()]]:
        """The iterations of a `while` loop."""
        iterations = self.each(site, itertools.repeat(()))
        if isinstance(iterations, _Items) and (length := self.in_libraries.get(site[:2], LibraryLoop()).length):
            with contextlib.suppress(AttributeError, TypeError):  # another release keeps it elsewhere
                iterations.loop.find_length, iterations.loop.length = None, length(sys._getframe(1))
        return iterations

    def steps_left(self) -> int | None:
        """None if some loop that holds steps has no known length."""
        steps, inner_total, left = self.steps(), 0.0, 0.0
        for loop in reversed(list(self.running)):
            ended, begun = loop.position_at_head, steps - loop.steps_at_head
            each = (loop.steps_at_head - loop.first_steps) / ended if ended > 0 else inner_total
            if loop.thread != threading.main_thread().ident or loop.only_feeds or not each:
                continue
            if loop.length is None:
                return None
            left = max(left, (loop.length - ended) * each - begun)
            inner_total = max(inner_total, loop.length * each)
        if inner_total:
            return round(left)
        return self._unfinished[1] if steps == self._unfinished[0] else None


class _Items:
    def __init__(self, loops: Loops, site: Site, items: Iterable[Any], first_number: int | None = None) -> None:
        self._loops, self._meter = loops, loops.meter
        self._iterator = iter(items)
        self._first_number = first_number
        self._operators_seen = self._meter.operators
        self._step = 0  # between two items, if they count
        self._number_at: int | None = None  # where the count lies, if an item is a tuple
        source = within_bar(items)
        self.loop = loop = loops.open(site, lambda: length_of(source.range if type(source) is Counted else items))
        loop.source_id = id(source)
        if isinstance(source, range):
            self._step, loop.tries = source.step, length_of(source) or 0
            if source is items:
                loop.skip = _mover(self._iterator, loop)
            elif (length_of(source) or sys.maxsize) <= MAX_ITEMS_TO_DRAIN:
                loop.skip = _drainer(self._iterator)
        elif isinstance(source, itertools.count):
            self._step, loop.skip = int("," not in repr(source)), _drainer(self._iterator)
        elif type(source) is Counted:
            loop.streams, loop.skip, self._number_at = source.streams, _drainer(source.numbers), source.number_at
            self._step = 0 if source.number_at is None else source.range.step
        elif is_endless(source):
            loop.streams, loop.skip = (source,), lambda _count: None  # an item can stand for another, once all were met

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        loop = self.loop
        if self._meter.operators != self._operators_seen and loop.position:
            self._loops.begin_iteration(loop, sys._getframe(1))
        elif loop.follower and loop.follower.is_tracking:  # it counts iterations, with a GPU or without
            loop.follower.begin_iteration(sys._getframe(1))
        self._operators_seen = self._meter.operators
        loop.has_run_out = True
        item = next(self._iterator)
        loop.position, loop.has_run_out = loop.position + 1, False
        if self._step and loop.follower:
            if (at := self._number_at) is None:
                item = loop.follower.counter(item, self._step)
            else:
                item = *item[:at], loop.follower.counter(item[at], self._step), *item[at + 1 :]
        if self._first_number is None:
            return item
        number = self._first_number + loop.position - 1
        return loop.follower.counter(number, 1) if loop.follower else number, item

    def __del__(self, current_frame: Any = sys._getframe) -> None:  # the default outlives this module's globals
        if "loop" in vars(self):
            self._loops.close(self.loop, current_frame().f_back)


def _mover(numbers: Any, loop: Loop) -> Callable[[int], None]:
    """The state of a range's iterator is its position before Python 3.12, and a distance to move since."""
    return lambda count: numbers.__setstate__(count if sys.version_info >= (3, 12) else loop.position + count)


def _drainer(iterator: Iterator[Any]) -> Callable[[int], None]:
    return lambda count: deque(maxlen=0).extend(itertools.islice(iterator, count))

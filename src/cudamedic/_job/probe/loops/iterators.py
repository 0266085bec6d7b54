"""The iterators that stand in the user's rewritten loops. `pace` decides when to cut; these carry it out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..work_meter import Meter, Site
from .consumers import Taker, find_taker
from .cut_policy import Pace

RELAYS_ERRORS = True  # see _core/patching.py

# A loop that has run this often without using a GPU is left alone from then on, so that plain Python stays quick.
_IDLE_RUNS = 20

RawSite = tuple[str, int, bool]


def length_of(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:  # it is the job's own `__len__`, called at a time that the job did not choose
        return None


def _indexable(items: Any) -> Any:
    """The sequence behind a loop, through a progress bar if need be, or None."""
    if any(base.__name__ == "tqdm" for base in type(items).__mro__):
        items = items.iterable
    is_array = type(items).__name__ in ("ndarray", "Tensor")
    return items if is_array or isinstance(items, (range, list, tuple)) else None


class _Each:
    """A `for` loop's items. After a cut come the rounds that stand for the skipped ones, and the last item."""

    def __init__(self, meter: Meter, site: Site, items: Iterable[Any]) -> None:
        self._meter = meter
        self._items = items
        self._iterator = iter(items)
        self._operators_seen = meter.operators
        self._quiet_rounds = 0  # since the pace was last told
        self.pace = Pace(meter, site, lambda: length_of(items))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._meter.operators == self._operators_seen:
            item = next(self._iterator)
            self._quiet_rounds += 1
            return item
        pace = self.pace
        pace.begin_rounds(self._quiet_rounds)
        self._quiet_rounds = 0
        if pace.is_in_last_round:
            raise StopIteration
        if pace.has_used_gpu() and self._may_cut() and pace.should_cut():
            pace.is_forcing = True
        item = self._last_item() if pace.is_forcing and not pace.wants_another_round() else next(self._iterator)
        pace.begin_rounds(1)
        pace.follow_feeder()
        self._operators_seen = -1 if pace.is_forcing else self._meter.operators
        return item

    def _may_cut(self) -> bool:
        pace = self.pace
        return not pace.site.feeds_another or (find_taker(pace) is not Taker.COUNTER and not pace.partners)

    def _last_item(self) -> Any:
        sequence = _indexable(self._items)
        item = next(self._iterator)  # if there is none, nothing was skipped
        self.pace.cut(1, gives_last=sequence is not None)
        self.pace.begin_last_round()
        return item if sequence is None else sequence[-1]

    @property
    def position(self) -> int:
        """Of the item that was given last."""
        return self.pace.position + self._quiet_rounds - 1


class Loops:
    """The hooks that `rewrite` puts in loops."""

    def __init__(self, meter: Meter, stop: Callable[[Site], None]) -> None:
        self._meter = meter
        self._stop = stop
        self._runs: Counter[RawSite] = Counter()
        self._idle: set[RawSite] = set()

    def _start(self, site: RawSite) -> Site:
        self._runs[site] += 1
        if self._runs[site] >= _IDLE_RUNS and site not in self._meter.gpu_loops:
            self._idle.add(site)
        return Site(*site)

    def each(self, site: RawSite, items: Iterable[Any]) -> Iterable[Any]:
        return items if site in self._idle else _Each(self._meter, self._start(site), items)

    def each_numbered(self, site: RawSite, number: Any, items: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        """`enumerate`, whose count jumps along with a cut."""
        if number is not enumerate or site in self._idle:
            return self.each(site, number(items, *args, **kwargs))
        first = next(enumerate([None], *args, **kwargs))[0]
        each = _Each(self._meter, self._start(site), items)
        return map(lambda item: (first + each.position, item), each)  # noqa: C417  (a generator would hold the item)

    def repeat(self, site: RawSite, can_leave: bool) -> Iterator[tuple[()]]:
        """The rounds of a `while` loop."""
        return itertools.repeat(()) if site in self._idle else self._rounds(self._start(site), can_leave)

    def _rounds(self, site: Site, can_leave: bool) -> Iterator[tuple[()]]:
        meter = self._meter
        pace = Pace(meter, site, lambda: None)
        while not (pace.has_used_gpu() and pace.should_cut()):
            operators, rounds = meter.operators, 0
            while meter.operators == operators:
                rounds += 1
                yield ()
            pace.begin_rounds(rounds)
        pace.is_forcing = True
        while pace.wants_another_round():
            pace.begin_rounds(1)
            yield ()
        pace.cut(1, gives_last=False)
        pace.begin_last_round()
        yield ()
        if not can_leave:
            self._stop(site)

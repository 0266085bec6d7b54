"""The object that rewritten code finds among the builtins."""

from collections.abc import Callable
from typing import Any

from ..work_meter import Meter
from . import untaken_branches
from .endless import cut_short
from .iterators import Loops


class Hooks:
    def __init__(self, meter: Meter, swallowed: Callable[[bool], None]) -> None:
        self.meter = meter
        self.loops = loops = Loops(meter)
        self.each, self.each_numbered, self.repeat = loops.each, loops.each_numbered, loops.repeat
        self.cut_short = cut_short
        self.take = untaken_branches.taken.add
        self.swallowed = swallowed
        self.made: Callable[[Any], Any] = lambda value: value  # until torch is imported
        self.tracker: Any = None  # while a loop's counters are tracked for a jump
        self.picks: Any = None  # then too, and while a jump waits for the loop to have met its data
        self.varied: Callable[..., Any] | None = None  # only in a trial of `fit`
        self.seen: Callable[[int, Any], Any] | None = None  # only in a trial of `fix`

    def indexed(self, container: Any) -> Any:
        return container if self.picks is None else self.picks.indexed(container)

    def calling(self, function: Any) -> Any:
        return function if self.picks is None else self.picks.calling(function)

    # An operand may take long, as `queue.get()` does on another thread, and the tracking may have ended meanwhile.

    def keep(self, site: Any, position: int, operand: Any) -> Any:
        if tracker := self.tracker:
            tracker.keep(site, position, operand)
        return operand

    def tested(self, answer: Any, site: Any, test: Callable[..., Any], is_condition: bool) -> Any:
        if (tracker := self.tracker) and (operands := tracker.operands_of(site, test)):
            tracker.try_ahead(test, is_condition, operands)
            tracker.strays.hear_test(site, test, operands)
        return answer

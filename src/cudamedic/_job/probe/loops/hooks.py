"""The object that rewritten code finds among the builtins."""

from collections.abc import Callable
from typing import Any

from ..work_meter import Meter, Site
from . import untaken_branches
from .forced_branches import Conditions
from .iterators import Loops


class Hooks:
    def __init__(self, meter: Meter, stop: Callable[[Site], None], swallowed: Callable[[bool], None]) -> None:
        loops, conditions = Loops(meter, stop), Conditions(meter)
        self.meter = meter
        self.each, self.each_numbered, self.repeat = loops.each, loops.each_numbered, loops.repeat
        self.compare, self.periodic, self.remainder = conditions.compare, conditions.periodic, conditions.remainder
        self.take = untaken_branches.taken.add
        self.swallowed = swallowed
        self.made: Callable[[Any], Any] = lambda value: value  # until torch is imported
        self.varied: Callable[..., Any] | None = None  # only in a trial of `fit`
        self.seen: Callable[[int, Any], Any] | None = None  # only in a trial of `fix`

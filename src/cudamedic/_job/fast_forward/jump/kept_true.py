"""Notes which of the user's variables the jumps have left as a whole run would, so that their errors are the job's."""

from collections.abc import Collection, Iterable

from ...._core.facts.progress import KeptTrue
from ...._core.source.buildups import Buildup
from .trails import Trail


class TrueNames:
    """Of all loops. A name counts only if each variable that has it does, at each jump."""

    def __init__(self) -> None:
        self._counters: dict[str, bool] = {}
        self._arrays: dict[str, bool] = {}

    def note_jump(self, trails: Iterable[tuple[int, Trail]], even: Collection[int]) -> None:
        for path, trail in trails:
            name, buildup = trail.level.name, trail.level.buildup
            if buildup is not Buildup.OF_CONTENTS:
                is_counter = path in even and type(trail.level.value) is int and not trail.uneven_moves
                self._counters[name] = self._counters.get(name, True) and is_counter
                self._arrays[name] = self._arrays.get(name, True) and buildup is Buildup.OF_ARRAY

    def fact(self) -> KeptTrue:
        counters, arrays = (tuple(filter(each.get, each.copy())) for each in (self._counters, self._arrays))
        return KeptTrue(counters, arrays)

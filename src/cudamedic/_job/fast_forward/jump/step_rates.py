"""Tells how many steps the iterations that a jump leaves out would take. A recurring test may add to them."""

from collections.abc import Collection


class StepRate:
    def __init__(self) -> None:
        self.latest = 0
        self._counts: dict[int, int] = {}  # by the cycle of the rarest test that held, or by 1

    def note(self, count: int, cycles: Collection[int]) -> None:
        self.latest = self._counts[max(cycles, default=1)] = count

    def steps_in(self, iterations: int) -> int:
        """A test adds to what the tests that always hold with it have brought."""
        counts = {1: self.latest} | self._counts
        added: dict[int, int] = {}
        for cycle in sorted(counts):
            added[cycle] = counts[cycle] - sum(count for other, count in added.items() if cycle % other == 0)
        return max(round(sum(count * iterations / cycle for cycle, count in added.items())), 0)

"""Tells whether a loop is emptying a large list or dict, which gives new items until it has been filled again."""

from types import FrameType

from ...probe import frames
from .holdings import SMALL


class Pools:
    def __init__(self) -> None:
        self._left: dict[object, int] = {}  # by the expression that pops from each
        self._refilled: set[object] = set()
        self._obstacle = ""

    def note_pop(self, frame: FrameType, left: int) -> None:
        site = frames.instruction_of(frame)
        earlier, self._left[site] = self._left.get(site, left), left
        if left > earlier:
            self._refilled.add(site)
        elif SMALL < left < earlier and site not in self._refilled:
            self._obstacle = f"{frames.shown_at(frame)} takes from {left:,} items, and had not come to their end"

    def obstacle(self) -> str:
        """Why the iteration that has just ended may not stand for later ones; or nothing."""
        found, self._obstacle = self._obstacle, ""
        return found

"""Has the ranks of a distributed job cut a loop at the same round, although each counts its own work.

They share a board. The first rank to reach a decision writes it there, and the others follow, so nobody waits. A loop
that only one rank runs is decided by that rank alone.

Blind spot: runs of a loop are told apart by counting them, so ranks that run one loop a different number of times pair
the wrong runs. Runs that hold collectives, which are those that matter, are counted apart from the rest.
"""

import enum
from collections import Counter
from typing import Any

from ..._core.facts.ranks import UnevenLoop


class Stance(enum.Enum):
    CONTENT = enum.auto()
    WANTS_CUT = enum.auto()
    OBJECTS = enum.auto()  # its memory grows too fast


class Accords:
    """What the loops of one process share. Without a board, the process has no peers."""

    def __init__(self) -> None:
        self.board: Any = None
        self.rank = 0
        self.world_size = 1
        self.collectives = 0
        self.runs: Counter[tuple[Any, bool]] = Counter()
        self.uneven_loops: dict[Any, UnevenLoop] = {}
        self.has_cut_alone = False  # so what it gathered is shorter than what another rank expects
        self.may_be_out_of_step = False  # a cut may have changed which of its collectives meets which of a peer's
        self.are_cuts_forbidden = False

    def forbid_cuts(self) -> None:
        """The process has peers but no board, and a cut of its own would leave them waiting."""
        self.are_cuts_forbidden = True

    def join(self, board: Any, rank: int, world_size: int) -> None:
        self.board, self.rank, self.world_size = board, rank, world_size
        self.runs.clear()


class Accord:
    """One run of one loop."""

    def __init__(self, accords: Accords, site: Any) -> None:
        self._accords = accords
        self._site = site
        self._first_collective = accords.collectives
        self._keys: dict[bool, str] = {}
        self._last_round_asked = 0

    @property
    def communicates(self) -> bool:
        return self._accords.collectives > self._first_collective

    @property
    def has_peers(self) -> bool:
        return self._accords.board is not None

    def enrol(self, length: int | None) -> None:
        """Tell the others of this run. Call it between rounds."""
        accords, kind = self._accords, self.communicates
        if self.has_peers and kind not in self._keys:
            accords.runs[self._site, kind] += 1
            self._keys[kind] = f"{tuple(self._site)} {kind} {accords.runs[self._site, kind]}"
            accords.board.set(self._key(f"length on {accords.rank}"), str(-1 if length is None else length))

    def _key(self, subject: str) -> str:
        return f"{self._keys.get(self.communicates)} {subject}"

    def lengths(self) -> tuple[int, ...]:
        """On each rank, with -1 for unknown. Empty unless all ranks run this loop."""
        board, keys = self._accords.board, [self._key(f"length on {rank}") for rank in range(self._accords.world_size)]
        return tuple(int(board.get(key)) for key in keys) if self.has_peers and board.check(keys) else ()

    def settle(self, question: str, own_answer: bool) -> bool:
        if not self.has_peers:
            return own_answer
        return bool(int(self._accords.board.compare_set(self._key(question), "", str(int(own_answer)))))

    def votes_to_cut(self, round_number: int, stance: Stance, *, is_possible: bool) -> bool:
        """Stances count one round later, when all have been heard, so it does not matter which rank is quickest."""
        if not self.has_peers:
            return stance is Stance.WANTS_CUT
        board, earlier = self._accords.board, self._last_round_asked
        self._last_round_asked = round_number
        if stance is not Stance.CONTENT:
            board.set(self._key(f"{stance.name} {round_number}"), "")
        is_wanted = (
            is_possible
            and board.check([self._key(f"{Stance.WANTS_CUT.name} {earlier}")])
            and not board.check([self._key(f"{Stance.OBJECTS.name} {earlier}")])
            # If its collectives meet those of a different loop, as a pipeline's do, no round is safe to skip.
            and (not self.communicates or bool(self.lengths()))
        )
        return self.settle(f"cut {round_number}", is_wanted)

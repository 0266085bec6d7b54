"""Has the ranks of a distributed job cut a loop at the same round, although each counts its own work.

They share a store. The first rank to reach a decision writes it there, and the others follow, so nobody waits. A loop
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


class RankAgreements:
    """What the loops of one process share. Without a shared store, the process has no peers."""

    def __init__(self) -> None:
        self.shared_store: Any = None
        self.rank = 0
        self.world_size = 1
        self.collectives = 0
        self.runs: Counter[tuple[Any, bool]] = Counter()
        self.uneven_loops: dict[Any, UnevenLoop] = {}
        self.has_cut_alone = False  # so what it gathered is shorter than what another rank expects
        self.may_be_out_of_step = False  # a cut may have changed which of its collectives meets which of a peer's
        self.are_cuts_forbidden = False

    def forbid_cuts(self) -> None:
        """The process has peers but no shared store, and a cut of its own would leave them waiting."""
        self.are_cuts_forbidden = True

    def join(self, shared_store: Any, rank: int, world_size: int) -> None:
        self.shared_store, self.rank, self.world_size = shared_store, rank, world_size
        self.runs.clear()


class RankAgreement:
    """One run of one loop."""

    def __init__(self, agreements: RankAgreements, site: Any) -> None:
        self._agreements = agreements
        self._site = site
        self._first_collective = agreements.collectives
        self._keys: dict[bool, str] = {}
        self._last_round_asked = 0

    @property
    def communicates(self) -> bool:
        return self._agreements.collectives > self._first_collective

    @property
    def has_peers(self) -> bool:
        return self._agreements.shared_store is not None

    def enrol(self, length: int | None) -> None:
        """Tell the others of this run. Call it between rounds."""
        agreements, kind = self._agreements, self.communicates
        if self.has_peers and kind not in self._keys:
            agreements.runs[self._site, kind] += 1
            self._keys[kind] = f"{tuple(self._site)} {kind} {agreements.runs[self._site, kind]}"
            agreements.shared_store.set(
                self._key(f"length on {agreements.rank}"), str(-1 if length is None else length)
            )

    def _key(self, subject: str) -> str:
        return f"{self._keys.get(self.communicates)} {subject}"

    def lengths(self) -> tuple[int, ...]:
        """On each rank, with -1 for unknown. Empty unless all ranks run this loop."""
        shared_store, keys = (
            self._agreements.shared_store,
            [self._key(f"length on {rank}") for rank in range(self._agreements.world_size)],
        )
        return tuple(int(shared_store.get(key)) for key in keys) if self.has_peers and shared_store.check(keys) else ()

    def settle(self, question: str, own_answer: bool) -> bool:
        if not self.has_peers:
            return own_answer
        return bool(int(self._agreements.shared_store.compare_set(self._key(question), "", str(int(own_answer)))))

    def votes_to_cut(self, round_number: int, stance: Stance, *, is_possible: bool) -> bool:
        """Stances count one round later, when all have been heard, so it does not matter which rank is quickest."""
        if not self.has_peers:
            return stance is Stance.WANTS_CUT
        shared_store, earlier = self._agreements.shared_store, self._last_round_asked
        self._last_round_asked = round_number
        if stance is not Stance.CONTENT:
            shared_store.set(self._key(f"{stance.name} {round_number}"), "")
        is_wanted = (
            is_possible
            and shared_store.check([self._key(f"{Stance.WANTS_CUT.name} {earlier}")])
            and not shared_store.check([self._key(f"{Stance.OBJECTS.name} {earlier}")])
            # If its collectives meet those of a different loop, as a pipeline's do, no round is safe to skip.
            and (not self.communicates or bool(self.lengths()))
        )
        return self.settle(f"cut {round_number}", is_wanted)

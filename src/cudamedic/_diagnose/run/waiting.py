"""Words for a real job that has stalled."""

from ..._core import wording
from ..._core.facts.watching import Standstill, Wait, Waiter
from ..._core.findings import Finding, Fix
from ..causes.collective_timeout import CAUSE
from ..causes.shared import collectives

_MAX_LINES = 40
_CALLERS_SHOWN = 3


def lines(standstill: Standstill) -> tuple[str, ...]:
    """A line for each place where a thread waits. Processes that wait alike share it."""
    groups: dict[tuple[bool, str, str], list[Waiter]] = {}
    for waiter in standstill.waiters:
        for position, wait in enumerate(waiter.waits):
            thread = f", thread {wait.thread}" if position else ""
            groups.setdefault((waiter.is_loader_worker, thread, _where(wait)), []).append(waiter)
    order = sorted(groups, key=lambda key: (bool(key[1]), key[0]))
    found = [f"{_who(groups[key])}{key[1]}: {key[2]}" for key in order]
    return (*found[:_MAX_LINES], *([f"and {len(found) - _MAX_LINES} more threads"] if len(found) > _MAX_LINES else []))


def _who(waiters: list[Waiter]) -> str:
    if all(waiter.rank is not None for waiter in waiters):
        return collectives.ranks(waiter.rank or 0 for waiter in waiters)
    noun = ("loader worker", "loader workers") if waiters[0].is_loader_worker else ("process", "processes")
    return f"{noun[len(waiters) > 1]} {wording.some([str(waiter.pid) for waiter in waiters])}"


def _where(wait: Wait) -> str:
    parts = [f"in `{wait.call}`"] if wait.call else []
    if wait.stack:
        place, callers = wait.stack[-1], wait.stack[-2 : -_CALLERS_SHOWN - 2 : -1]
        parts.insert(0, f"at {wording.at(place)} (`{place.source}`)")
        parts += [f"reached from {' <- '.join(map(wording.at, callers))}"] if callers else []
    return ", ".join(parts) or "in native code"


def finding(standstill: Standstill) -> Finding | None:
    """Some rank waited in a collective, and another was somewhere else."""
    mains = {w.rank: w.waits[0] for w in standstill.waiters if w.rank is not None and w.waits}
    waiting = {rank: wait for rank, wait in mains.items() if wait.is_collective and "init_process" not in wait.call}
    if not waiting:
        return None
    first = waiting[min(waiting)]
    elsewhere = [rank for rank, wait in mains.items() if wait != first]
    if not elsewhere:
        return None
    alike = collectives.ranks(rank for rank in waiting if rank not in elsewhere)
    other = mains[elsewhere[0]]
    return Finding(
        CAUSE.id,
        f"{alike} waited in `{first.call}`, and {collectives.ranks(elsewhere)} never came to it",
        first.stack[-1] if first.stack else None,
        other.stack[-1] if other.stack else None,
        (f"the job had been still for {wording.duration(standstill.seconds)}", *lines(standstill)),
        (Fix("every rank of a group must make the same collective calls, in the same order"),),
        confidence="likely",
    )

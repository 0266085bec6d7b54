"""Asks whether a lack of host memory ended the rehearsal, or hid from it values that decide the verdict."""

from ..._core import wording
from ..._core.facts import Limit
from ..._core.facts.limits import LimitKind
from ..._core.facts.run import Run

_SETTLE = "`--values exact` keeps them, given the RAM"


def our_limit(run: Run) -> str | None:
    """Why the way that the job ended says nothing of the job, or None. An error that came first stands."""
    if run.assertion:
        return _dropped_read(run)  # a table may have been sized from the placeholder
    return None if run.starved_process else _stop(run)


def doubt(run: Run) -> str | None:
    """Why a job in which no error was found has not passed, or None."""
    return _stop(run) or _dropped_check(run) or _dropped_read(run)


def _stop(run: Run) -> str | None:
    if refusal := _first(run, LimitKind.HOST_IS_FULL):
        return refusal.name
    if run.ending.host_shortage:
        near = f" (last seen at {wording.at(run.last_place)})" if run.last_place else ""
        return f"{run.ending.host_shortage}{near}; rehearse on less data, or where there is more RAM"
    return None


def _dropped_check(run: Run) -> str | None:
    limit = _first(run, LimitKind.DROPPED_CHECK)
    if limit is None:
        return None
    where = wording.at_if_known(limit.place)
    return f"values{where} were dropped to spare host memory, and could not be checked: {limit.name}; {_SETTLE}"


def _dropped_read(run: Run) -> str | None:
    limit = _first(run, LimitKind.DROPPED_READ)
    if limit is None:
        return None
    return f"the job reads integers{wording.at_if_known(limit.place)} that were dropped to spare host memory; {_SETTLE}"


def _first(run: Run, kind: LimitKind) -> Limit | None:
    return next((limit for limit in run.limits if limit.kind == kind), None)

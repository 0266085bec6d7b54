"""Phrases for the causes that concern the ranks of a distributed job."""

import ast
import re
from collections.abc import Iterable

from ...._core import wording
from ...._core.facts.ranks import Collective

_MAX_LISTED = 6
_NAMES_A_RANK = re.compile(r"(?i)rank|is_main|master|main_process|global_zero|process_zero|process_index")


def tests_rank(branch: ast.If) -> bool:
    return bool(_NAMES_A_RANK.search(ast.unparse(branch.test)))


def ranks(numbers: Iterable[int]) -> str:
    """`rank 1`, or `ranks 0, 2 and 3`."""
    ordered = sorted(set(numbers))
    more = [f"{len(ordered) - _MAX_LISTED} more"] if len(ordered) > _MAX_LISTED else []
    return f"rank{'s' if len(ordered) > 1 else ''} {wording.listed([*ordered[:_MAX_LISTED], *more])}"


def amount(call: Collective) -> str:
    return wording.listed(f"{elements:,} {dtype}" for elements, dtype in call.amounts[:3]) if call.amounts else ""


def what(call: Collective) -> str:
    """`` `all_reduce` (MAX) of 10 float32, for SyncBatchNorm, at train.py:12 ``"""
    details = [call.reduction] if call.reduction not in ("", "SUM") else []
    details += (
        [f"root {call.root}"]
        if call.root is not None
        else [] + ([f"root {call.root}"] if call.root is not None else [])
    )
    text = f"`{call.name}`{f' ({wording.listed(details)})' if details else ''}"
    text += f" of {amount(call)}" if call.amounts else ""
    text += f", for {call.made_by}," if call.made_by else ""
    if call.place is None:
        return text.removesuffix(",")
    callers = list(dict.fromkeys(wording.at(place) for place in call.stack[:-1] if place != call.place))[-2:]
    return f"{text} at {wording.at(call.place)}" + (f" (reached from {' -> '.join(callers)})" if callers else "")


def sides(calls: Iterable[Collective]) -> list[list[Collective]]:
    """The calls that are alike, with the smallest party first."""
    alike: dict[object, list[Collective]] = {}
    for call in calls:
        alike.setdefault((what(call), call.members), []).append(call)
    return sorted(alike.values(), key=len)

"""Keeps track of the weighty branches in the user's loops, so that the report can name those that never ran."""

import ast
import re

from ...._core.facts import Place
from ...._core.source import syntax
from ..work_meter import Meter

_WEIGHTY_CALL = re.compile(r"backward|save|checkpoint|requires_grad|freeze|eval|valid|test|train|learn|model\b")
_MAX_REPORTED = 5

taken: set[tuple[str, int]] = set()  # the rewritten code adds each branch's file and line
_watched: dict[tuple[str, int], set[tuple[str, int]]] = {}  # with the loops around each


def watch(file: str, branch: ast.If, loops: list[ast.For | ast.While]) -> bool:
    """Whether this is one: its test compares numbers, which may change from round to round, and it calls real work."""
    comparisons = [node for node in ast.walk(branch.test) if isinstance(node, ast.Compare)]
    compares_numbers = any(not re.search(r"['\"]|None", ast.unparse(node)) for node in comparisons)
    calls = (node for statement in branch.body for node in ast.walk(statement) if isinstance(node, ast.Call))
    if not (loops and compares_numbers and any(_WEIGHTY_CALL.search(ast.unparse(call.func)) for call in calls)):
        return False
    _watched[file, branch.lineno] = {(file, loop.lineno) for loop in loops}
    return True


def never_taken(meter: Meter) -> tuple[Place, ...]:
    gpu_loops = {site[:2] for site in meter.gpu_loops}
    missed = [branch for branch, loops in _watched.items() if branch not in taken and loops & gpu_loops]
    return tuple(syntax.place(*branch) for branch in missed[:_MAX_REPORTED])

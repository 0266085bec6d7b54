"""Keeps track of the branches in the user's loops that do real work, so that those that never ran can be named."""

import ast
import re
from collections.abc import Collection, Iterator

from ...._core.source import syntax
from .iterators import Site

_REAL_WORK = re.compile(r"backward|save|checkpoint|requires_grad|freeze|eval|valid|test|train|learn|model\b")
_BY_CHANCE = re.compile(r"\brand|\btime\b|\btime\(|clock|perf_counter|monotonic|now\(")
_GIVES_CHANCE = re.compile(r"\b(rand|random|uniform|randint|randrange|time|perf_counter|monotonic|now)\b")
_MAX_ASSIGNMENTS = 3  # between such a call and a test

taken: set[tuple[str, int]] = set()  # the rewritten code adds each branch's file and line
_watched: dict[tuple[str, int], set[tuple[str, int]]] = {}  # with the loops around each
_by_chance: set[tuple[str, int]] = set()


def watch(file: str, branch: ast.If, loops: list[ast.For | ast.While]) -> bool:
    """Whether this is one: its test compares numbers, which may change from one iteration to the next.

    Outside a loop, it is one only if chance or the clock decides it.
    """
    comparisons = [node for node in ast.walk(branch.test) if isinstance(node, ast.Compare)]
    if all(re.search(r"['\"]|None", ast.unparse(node)) for node in comparisons):
        return False
    calls = (node for statement in branch.body for node in ast.walk(statement) if isinstance(node, ast.Call))
    does_work = any(_REAL_WORK.search(ast.unparse(call.func)) for call in calls)
    compared = [side for each in comparisons for side in (each.left, *each.comparators)]
    if (loops and _BY_CHANCE.search(ast.unparse(branch.test))) or (
        does_work and any(_goes_by_chance(file, side, _MAX_ASSIGNMENTS) for side in compared)
    ):
        _by_chance.add((file, branch.lineno))
    elif not (does_work and loops):
        return False
    _watched[file, branch.lineno] = {(file, loop.lineno) for loop in loops}
    return True


def _goes_by_chance(file: str, number: ast.expr, assignments: int) -> bool:
    """As `elapsed` does after `elapsed = time.time() - started`."""
    if isinstance(number, ast.BinOp):
        return any(_goes_by_chance(file, side, assignments) for side in (number.left, number.right))
    if isinstance(number, ast.Call):
        return bool(_GIVES_CHANCE.search(ast.unparse(number.func)))
    place = isinstance(number, ast.Name) and assignments and syntax.assignment_before(file, number.lineno, number.id)
    statements = syntax.enclosing(file, place.line)[-1:] if place else []
    return any(
        _goes_by_chance(file, each.value, assignments - 1) for each in statements if isinstance(each, ast.Assign)
    )


def never_taken(
    sites: set[Site], *, only_by_chance: bool = False, called: Collection[tuple[str, int]] = ()
) -> Iterator[tuple[str, int]]:
    """Those in these loops, and in what they have `called`. No counter tells when those that go by chance will be."""
    lines = {site[:2] for site in sites}
    for branch, loops in _watched.copy().items():
        if branch not in taken and (loops & lines or branch in called) and (branch in _by_chance or not only_by_chance):
            yield branch

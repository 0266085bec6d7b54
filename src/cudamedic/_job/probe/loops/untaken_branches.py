"""Keeps track of the branches in the user's loops that do real work, so that those that never ran can be named."""

import ast
import re
from collections.abc import Iterator

from .iterators import Site

_REAL_WORK = re.compile(r"backward|save|checkpoint|requires_grad|freeze|eval|valid|test|train|learn|model\b")
_BY_CHANCE = re.compile(r"\brand|\btime\b|\btime\(|clock|perf_counter|monotonic|now\(")

taken: set[tuple[str, int]] = set()  # the rewritten code adds each branch's file and line
_watched: dict[tuple[str, int], set[tuple[str, int]]] = {}  # with the loops around each
_by_chance: set[tuple[str, int]] = set()


def watch(file: str, branch: ast.If, loops: list[ast.For | ast.While]) -> bool:
    """Whether this is one: its test compares numbers, which may change from one iteration to the next."""
    comparisons = [node for node in ast.walk(branch.test) if isinstance(node, ast.Compare)]
    if not loops or all(re.search(r"['\"]|None", ast.unparse(node)) for node in comparisons):
        return False
    calls = (node for statement in branch.body for node in ast.walk(statement) if isinstance(node, ast.Call))
    if _BY_CHANCE.search(ast.unparse(branch.test)):
        _by_chance.add((file, branch.lineno))
    elif not any(_REAL_WORK.search(ast.unparse(call.func)) for call in calls):
        return False
    _watched[file, branch.lineno] = {(file, loop.lineno) for loop in loops}
    return True


def never_taken(sites: set[Site], *, only_by_chance: bool = False) -> Iterator[tuple[str, int]]:
    """Those in these loops. Some go by chance or by the clock, so that no counter tells when they will be."""
    lines = {site[:2] for site in sites}
    for branch, loops in list(_watched.items()):
        if branch not in taken and loops & lines and (branch in _by_chance or not only_by_chance):
            yield branch

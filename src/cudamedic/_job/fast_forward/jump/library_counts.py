"""Finds a count that a library's object builds up unevenly and makes use of, as a curriculum does with its episodes.

No jump can move it, and it may show in nothing until it comes to its limit.
"""

import ast
import functools
import sys
from collections.abc import Collection

from ...._core.source import syntax
from .stand_ins import plain
from .variables import Variables


class LibraryCounts:
    """Of one run of one loop."""

    def __init__(self) -> None:
        self._values: dict[int, float] = {}
        self._directions: dict[int, set[bool]] = {}

    def uneven(self, snapshot: Variables, even: Collection[int]) -> list[tuple[str, str]]:
        """Those that have moved only one way: the user's name for each one's object, and its own. `even` are jumped."""
        found = []
        for path, attribute in snapshot.library_numbers.items():
            if attribute.name in _used_counts(attribute.kind):
                value, directions = plain(snapshot.numbers[path].value), self._directions.setdefault(path, set())
                if value != (earlier := self._values.get(path, value)):
                    directions.add(value > earlier)
                self._values[path] = value
                if len(directions) == 1 and path not in even:
                    found.append((attribute.owner, attribute.name))
        return found


@functools.cache
def _used_counts(kind: type) -> set[str]:
    files = {getattr(sys.modules.get(str(base.__module__)), "__file__", None) for base in kind.__mro__}
    trees = (syntax.parse(file) for file in files if isinstance(file, str) and file.endswith(".py"))
    nodes = [node for tree in trees if tree for node in ast.walk(tree)]
    stepped: list[ast.expr] = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    stepped += [node.targets[0] for node in nodes if isinstance(node, ast.Assign) and _reads_its_target(node)]
    read = {node.attr for node in nodes if isinstance(node, ast.Attribute) and not syntax.is_store(node)}
    return {target.attr for target in stepped if isinstance(target, ast.Attribute)} & read


def _reads_its_target(assignment: ast.Assign) -> bool:
    name = syntax.dotted_name(assignment.targets[0])
    return bool(name) and name in map(syntax.dotted_name, ast.walk(assignment.value))

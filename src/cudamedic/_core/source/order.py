"""Tells when an assignment comes too late for a name to read it: it lies further down, and no loop leads back."""

import ast
from collections.abc import Iterable

from . import syntax
from .scopes import Scopes

_SCOPES = *syntax.FUNCTIONS, ast.ClassDef, ast.Lambda, ast.GeneratorExp  # their code may run at any time
_LOOPS = ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp


class AssignmentOrder:
    def __init__(self, trees: Iterable[ast.Module], scopes: Scopes) -> None:
        self._scopes = scopes
        self._own: dict[ast.AST, ast.AST] = {}  # each name that stands directly in its variable's scope, with that
        self._outside_loops: set[ast.AST] = set()
        for tree in trees:
            self._visit(tree, tree, is_in_loop=False)

    def _visit(self, node: ast.AST, scope: ast.AST, *, is_in_loop: bool) -> None:
        owner = None if isinstance(scope, ast.Module) else scope
        if isinstance(node, ast.Name) and self._scopes.variable(node) == (owner, node.id):
            self._own[node] = scope
            self._outside_loops.update(() if is_in_loop else [node])
        for child in ast.iter_child_nodes(node):
            if isinstance(node, _SCOPES):
                self._visit(child, node, is_in_loop=False)
            else:
                self._visit(child, scope, is_in_loop=is_in_loop or isinstance(node, _LOOPS))
        if isinstance(node, ast.AugAssign):  # it changes a list in place, for whoever took that earlier
            self._own.pop(node.target, None)

    def is_too_late(self, target: ast.Name, read: ast.Name) -> bool:
        scope = self._own.get(target)
        is_same_scope = scope is not None and scope is self._own.get(read)
        return is_same_scope and read in self._outside_loops and target.lineno > read.lineno

"""Finds where the user's code gives a setting its value, and gives it another there.

Every candidate is watched, and the launcher chooses among those that ran. Blind spot: values that are not integers.
"""

import ast
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...._core import patching
from ...._core.facts.trials import Definition, TrialSettings, plain_name
from ...._core.patching import Function
from ...._core.source import syntax
from ...probe import frames
from ...probe.loops.hook_calls import hook_call
from .survey_file import SurveyFile

_PER_STEP_FUNCTIONS = ("forward", "backward", "__getitem__")
# `batch_size = x.size(0)` reads a setting back. Changing it would only break the job.
_READINGS = {"size", "shape", "numel"}


class _Slot(NamedTuple):
    """An expression that gives a name its value."""

    name: str
    kind: str
    owner: str
    value: ast.expr


class Definitions:
    def __init__(self, settings: TrialSettings, survey_file: SurveyFile) -> None:
        self._settings = settings
        self._survey_file = survey_file
        self._chosen = {(each.name, each.kind, each.place) for each in settings.definitions}
        self._seen: set[tuple[str, str, str, tuple[str, int] | None]] = set()

    def edit(self, tree: ast.Module, file: str) -> None:
        """Pass each definition of a watched name through `varied`."""
        slots = list(_slots(tree, None))
        self._survey_file.add("other_names", *(slot.name for slot in slots if _is_integer(slot.value)))
        watched = {id(slot.value): slot for slot in slots if plain_name(slot.name) in self._settings.names}

        class Wrapper(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                self.generic_visit(node)
                slot = watched.get(id(node))
                return hook_call("varied", node, *slot[:3], (file, slot.value.lineno), node) if slot else node

        if watched:
            Wrapper().visit(tree)

    def varied(self, name: str, kind: str, owner: str, line: tuple[str, int] | None, value: Any) -> Any:
        is_integer = type(value) is int
        if not is_integer and (value is not None or kind != "flag"):
            return value
        place = line and syntax.place(*line)
        if (name, kind, owner, line) not in self._seen:
            self._seen.add((name, kind, owner, line))
            self._survey_file.add("definitions", Definition(name, kind, owner, place, value))
        return self._settings.value if (name, kind, place) in self._chosen else value

    def watch_parsers(self, argparse: Any) -> None:
        """A flag that the parser knows counts even if the command does not give it, or gives its short form."""

        def parse_known_args(parse: Function, parser: Any, /, *args: Any, **kwargs: Any) -> Any:
            namespace, rest = parse(parser, *args, **kwargs)
            line = frames.user_line(sys._getframe())
            for action in parser._actions:
                value = getattr(namespace, action.dest, "")
                if type(value) is int:
                    self._survey_file.add("other_names", action.dest)
                for name in (*action.option_strings, action.dest):
                    if plain_name(name) in self._settings.names and hasattr(namespace, action.dest):
                        setattr(namespace, action.dest, self.varied(name, "flag", "", line, value))
                        break
            return namespace, rest

        patching.replace(argparse.ArgumentParser, "parse_known_args", parse_known_args)


def _slots(parent: ast.AST, scope: ast.ClassDef | ast.FunctionDef | None) -> Iterator[_Slot]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef) and node.name in _PER_STEP_FUNCTIONS:
            continue
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from _assigned(target, node.value, scope)
        elif isinstance(node, ast.Dict):
            pairs = ((_text(key), value) for key, value in zip(node.keys, node.values, strict=True))
            yield from (_Slot(key, "variable", "", value) for key, value in pairs if key and _is_literal(value))
        elif isinstance(node, ast.Call):
            yield from _passed(node)
        elif isinstance(node, ast.FunctionDef):
            owner = scope.name if scope and node.name == "__init__" else node.name
            yield from (_Slot(name, "default", owner, value) for name, value in _defaults(node.args))
        yield from _slots(node, node if isinstance(node, (ast.ClassDef, ast.FunctionDef)) else scope)


def _assigned(target: ast.expr, value: ast.expr, scope: ast.ClassDef | ast.FunctionDef | None) -> Iterator[_Slot]:
    if isinstance(target, ast.Tuple):
        if isinstance(value, ast.Tuple) and not any(isinstance(each, ast.Starred) for each in target.elts + value.elts):
            for pair in zip(target.elts, value.elts, strict=False):
                yield from _assigned(*pair, scope)
        return
    name = _text(target.slice) if isinstance(target, ast.Subscript) else syntax.dotted_name(target)
    value = _default_of(value) or value  # `field(default=32)`
    if not name or any(isinstance(part, ast.Attribute) and part.attr in _READINGS for part in ast.walk(value)):
        return
    is_local = isinstance(scope, ast.FunctionDef) and isinstance(target, ast.Name)
    kind = "computed" if not _is_literal(value) else "local" if is_local else "variable"
    yield _Slot(name, kind, scope.name if isinstance(scope, ast.ClassDef) else "", value)


def _passed(call: ast.Call) -> Iterator[_Slot]:
    callee = (syntax.dotted_name(call.func) or "").rpartition(".")[2]
    flags = [text for argument in call.args if (text := _text(argument)).startswith("--")]
    if flags and callee != "add_argument" and (default := _default_of(call)):  # as `click.option` has it
        yield _Slot(flags[0], "flag", "", default)
    kind = "variable" if callee in ("dict", "SimpleNamespace", "Namespace", "update", "replace") else "keyword"
    yield from (
        _Slot(each.arg, kind, callee, each.value) for each in call.keywords if each.arg and _is_literal(each.value)
    )


def _defaults(parameters: ast.arguments) -> Iterator[tuple[str, ast.expr]]:
    positional = zip(reversed(parameters.posonlyargs + parameters.args), reversed(parameters.defaults), strict=False)
    for parameter, default in (*positional, *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)):
        if default is not None and _is_literal(default):
            yield parameter.arg, default


def _default_of(node: ast.expr) -> ast.expr | None:
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return next((keyword.value for keyword in keywords if keyword.arg == "default"), None)


def _text(node: ast.expr | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_integer(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0


def _is_literal(node: ast.expr) -> bool:
    """`64`, `16 * 4` or `64 if on_gpu else 8`."""
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    if isinstance(node, ast.IfExp):
        return _is_literal(node.body) and _is_literal(node.orelse)
    return _is_integer(node)

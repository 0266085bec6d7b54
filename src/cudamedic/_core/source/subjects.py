"""Finds where in the user's source to start following a value of the running job's, if the job may build it up.

One that is made afresh, from data or from a counter, is not left behind by a jump. The source must show that of one
which has only gone one way: a change that it does not account for, as by `setattr` or under another name, counts.
"""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from . import expressions
from .buildups import NUMBERS, Buildup, SourceOutline, added_to, assigned, built_up, is_afresh, mentions
from .loop_bodies import LoopBody
from .number_flows import Flows
from .variables import name_of

_REARRANGES = {"sorted", "reversed", "list", "tuple"}


class Subject(NamedTuple):
    names: frozenset[str]  # all by which the job holds it, or its container. Any variable or attribute so named counts
    buildup: Buildup
    goes_one_way: bool = False  # as far as it has been seen to move


def is_set_in(loop: LoopBody, subject: Subject) -> bool:
    """Whether it gives it a value, or an item to its list."""
    is_filled = subject.buildup is not Buildup.OF_NUMBER and not subject.names.isdisjoint(loop.added_to)
    return is_filled or not subject.names.isdisjoint(loop.stored)


def sources(outline: SourceOutline, loop: LoopBody, subject: Subject) -> list[ast.AST]:
    names = sorted(subject.names)
    found = {name: _made_from_itself(outline, loop.nodes, name, subject.buildup) for name in names}
    if any(found.values()) or (subject.goes_one_way and not is_set_in(loop, subject)):
        return [place for name in names for place in found[name] or mentions(outline, name)]
    return []


def _made_from_itself(outline: SourceOutline, loop: Collection[ast.AST], name: str, buildup: Buildup) -> list[ast.AST]:
    """At once, or through other variables, as in `state = pool[ids]`, `state = state + noise`, `pool[ids] = state`."""
    steps = [node for node, _ in outline.steps.get(name, ())]
    kept = set(_rearranged(steps, name) if buildup is Buildup.OF_ITEM else ())
    if places := [each for each in built_up(outline, name, buildup) if each not in kept]:
        return places
    stores = (each for node in steps if node in loop for each in _stores(outline, node, name, buildup))
    return [each for each in stores if each not in kept and _is_fed_back(outline, loop, each, buildup)]


def _stores(outline: SourceOutline, node: ast.AST, name: str, buildup: Buildup) -> list[ast.expr]:
    targets = [each for each, _ in assigned(node) if name_of(each) == name]
    filled = [each for each in added_to(node) if name_of(each) == name]
    if buildup is Buildup.OF_CONTENTS:
        items = [each for each in targets if isinstance(each, ast.Subscript)]
        return [each for each in items + filled if not is_afresh(outline, node, each)]
    return targets + filled if buildup in NUMBERS else []


def _is_fed_back(outline: SourceOutline, loop: Collection[ast.AST], target: ast.expr, buildup: Buildup) -> bool:
    flows = Flows(outline, buildup, loop, is_confined=True)
    flows.uses_of([target], until=lambda: target in flows.given)
    return target in flows.given


def _rearranged(steps: list[ast.AST], name: str) -> Iterator[ast.expr]:
    """To sort, copy or cut a list leaves each item as it is."""
    for target, value in (pair for node in steps for pair in assigned(node)):
        if not isinstance(target, ast.Subscript) and _only_rearranges(value, name):
            yield target


def _only_rearranges(value: ast.expr, name: str) -> bool:
    """Or lists other items."""
    if isinstance(value, ast.Subscript):
        return isinstance(value.slice, ast.Slice) and _only_rearranges(value.value, name)
    if isinstance(value, ast.Call) and name_of(value.func) in _REARRANGES and value.args:
        return _only_rearranges(value.args[0], name)
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        return _only_rearranges(value.left, name) and _only_rearranges(value.right, name)
    return name not in expressions.names_in(value) if isinstance(value, ast.List) else name_of(value) == name

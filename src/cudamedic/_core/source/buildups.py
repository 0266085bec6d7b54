"""Finds the statements in the user's source by which a variable is built up from its own value."""

import ast
import enum
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import expressions, syntax
from .scopes import Function, Scopes
from .variables import ADDERS, name_of

JOINS = {"cat", "concat", "concatenate", "stack", "vstack", "hstack"}
_ADDS_IN_PLACE = re.compile(r"(add|sub|mul|div|lerp|addcmul|(index|scatter)_(add|fill)|masked_fill)_")
ASSIGNMENTS = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr, ast.withitem
_STEPS = *ASSIGNMENTS, ast.arguments, ast.Return, ast.Yield, ast.Call, ast.Subscript, ast.Compare
_WRAPS = re.compile(r"[A-Z]\w*|chain|partial")


class Buildup(enum.Enum):
    OF_NUMBER = enum.auto()
    OF_CONTAINER = enum.auto()
    OF_ARRAY = enum.auto()
    OF_CONTENTS = enum.auto()  # of either, which are marked, counted up or worked out from themselves
    OF_NESTING = enum.auto()  # an object is wrapped in another, again and again
    OF_ITEM = enum.auto()  # a number or a text at one place in a list


NUMBERS = Buildup.OF_NUMBER, Buildup.OF_ITEM


class SourceOutline(NamedTuple):
    scopes: Scopes
    steps: dict[str, list[tuple[ast.AST, Function | None]]]  # the nodes that a value may pass, by the names in them
    made: set[str]  # the names that are given the result of a call, as a layer is
    origins: dict[str, str]  # the module that each imported name is, or comes from
    blocks: dict[ast.AST, ast.AST]  # the innermost loop, function or module around each assignment and call
    stored: set[object]  # the attributes and keys that are assigned to
    loaded: set[tuple[str, str]]  # the attributes that are read, each after its owner's name
    loops: dict[str, list[ast.For | ast.While]]  # by file
    files: dict[ast.AST, str]  # of each node

    def line_of(self, node: ast.AST) -> syntax.Line:
        return self.files[node], getattr(node, "lineno", 0)


@functools.lru_cache(maxsize=1)
def outline_of(files: frozenset[str]) -> SourceOutline:
    parsed = {file: tree for file in sorted(files) if (tree := syntax.parse(file))}
    homes = {node: file for file, tree in parsed.items() for node in ast.walk(tree)}
    loops: dict[str, list[ast.For | ast.While]] = defaultdict(list)
    for loop in (node for node in homes if isinstance(node, (ast.For, ast.While))):
        loops[homes[loop]].append(loop)
    outline = SourceOutline(Scopes(parsed.values()), defaultdict(list), set(), {}, {}, set(), set(), loops, homes)
    pending: list[tuple[ast.AST, Function | None, ast.AST]] = [(tree, None, tree) for tree in parsed.values()]
    while pending:
        node, function, block = pending.pop()
        if isinstance(node, _STEPS) or (isinstance(node, ast.BinOp) and must_be_positive(node)):
            for name in set(expressions.names_in(node)):
                outline.steps[name].append((node, function))
        elif isinstance(node, (ast.For, ast.comprehension)):
            for name in set(expressions.names_in(node.iter)):
                outline.steps[name].append((node, function))
        if isinstance(node, ast.Assign):
            outline.made.update(map(name_of, node.targets if isinstance(node.value, ast.Call) else ()))
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            outline.origins.update(_imported_by(node))
        elif isinstance(node, (ast.Attribute, ast.Subscript)) and syntax.is_store(node):
            outline.stored.add(node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None))
        elif isinstance(node, ast.Attribute):
            outline.loaded.add((name_of(node.value), node.attr))
        if isinstance(node, (*ASSIGNMENTS, ast.Call)):
            outline.blocks[node] = block
        inner = node if isinstance(node, syntax.FUNCTIONS) else function
        block = node if isinstance(node, (ast.For, ast.While, *syntax.FUNCTIONS)) else block
        pending += [(child, inner, block) for child in ast.iter_child_nodes(node)]
    return outline


def _imported_by(node: ast.Import | ast.ImportFrom) -> dict[str, str]:
    if isinstance(node, ast.ImportFrom):
        return {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    modules = ((each.asname, each.name if each.asname else each.name.partition(".")[0]) for each in node.names)
    return {alias or module: module for alias, module in modules}


def wrappings(outline: SourceOutline, name: str) -> list[syntax.Line]:
    """Lines such as `data = ConcatDataset([data, more])`, unless the same loop or function makes it afresh."""
    steps = outline.steps.get(name, ())
    assignments = [node for node, _ in steps if isinstance(node, ast.Assign) and name_of(node.targets[0]) == name]
    wrapping = [node for node in assignments if _wraps(outline, node.value, name)]
    afresh = {outline.blocks[node] for node in assignments if node not in wrapping}
    return [outline.line_of(node) for node in wrapping if outline.blocks[node] not in afresh]


def _wraps(outline: SourceOutline, value: ast.expr, name: str) -> bool:
    """In an object, or in a closure."""
    if isinstance(value, ast.Lambda):
        return name in map(name_of, value.args.defaults)
    if not isinstance(value, ast.Call):
        return False
    inner = (each for callee in outline.scopes.callees(value) for part in callee.body for each in ast.walk(part))
    if not (
        _WRAPS.fullmatch(name_of(value.func)) or any(isinstance(x, (ast.Lambda, *syntax.FUNCTIONS)) for x in inner)
    ):
        return False
    arguments = [*value.args, *(keyword.value for keyword in value.keywords)]
    return any(name_of(each) == name for argument in arguments for each in getattr(argument, "elts", [argument]))


def must_be_positive(node: ast.BinOp) -> ast.expr | None:
    """A divisor, or what may be under a root. One such as the `count - 1` of a variance only grows."""
    if isinstance(node.op, ast.Pow):
        return node.left if type(getattr(node.right, "value", None)) is not int else None
    is_offset = isinstance(node.right, ast.BinOp) and isinstance(node.right.right, ast.Constant)
    return node.right if isinstance(node.op, (ast.Div, ast.FloorDiv, ast.Mod)) and not is_offset else None


def added_to(node: ast.AST) -> Iterator[ast.expr]:
    """The container, if this is a call such as `append`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ADDERS:
        yield node.func.value


def assigned(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target of any kind of assignment, with the value that it gets or is a part of."""
    if isinstance(node, ast.withitem):
        yield from _paired(node.optional_vars, node.context_expr) if node.optional_vars else ()
    elif isinstance(node, ast.Assign):
        yield from (pair for target in node.targets for pair in _paired(target, node.value))
    elif isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        yield node.target, node.value


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, (ast.Tuple, ast.List)):
        yield target, value
        return
    parts = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
    for each, part in zip(target.elts, parts or [value] * len(target.elts), strict=True):
        yield from _paired(each, part)


def mentions(outline: SourceOutline, name: str) -> list[ast.AST]:
    """The places where a variable or an attribute of that name is."""
    return [each for node, _ in outline.steps.get(name, ()) for each in ast.walk(node) if name_of(each) == name]


def built_up(outline: SourceOutline, name: str, buildup: Buildup) -> list[ast.AST]:
    """Those of its mentions at which it is."""
    if buildup is Buildup.OF_CONTAINER:
        return mentions(outline, name)
    nodes = [node for node, _ in outline.steps.get(name, ())]
    if buildup is not Buildup.OF_CONTENTS:
        return [each for node in nodes for each in _grown_by(outline, node, name, buildup) if name_of(each) == name]
    changed = ((node, _without_data(each)) for node in nodes for each in _changed_by(outline, node, name))
    return [each for node, each in changed if name_of(each) == name and not is_afresh(outline, node, each)]


def _without_data(array: ast.expr) -> ast.expr:
    """`weight.data` is the weight, and no attribute of the job's that has that name."""
    is_torchs = isinstance(array, ast.Attribute) and array.attr == "data" and name_of(array.value) != "self"
    return array.value if is_torchs else array  # type: ignore[attr-defined]


def builds_on(outline: SourceOutline, assignment: ast.Assign, part: ast.AST, name: str) -> bool:
    """`batch = load(args.batch)` does not make `batch` from itself, unless something assigns to `args.batch`."""
    is_variable = not any(
        getattr(each, "attr", "") == name for target in assignment.targets for each in ast.walk(target)
    )
    if is_variable and name not in outline.stored:
        return any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(part))
    return name in expressions.names_in(part)


def _grown_by(outline: SourceOutline, node: ast.AST, name: str, buildup: Buildup) -> Iterable[ast.AST]:
    if isinstance(node, ast.AugAssign) and buildup in NUMBERS:
        return [node.target]
    if not isinstance(node, ast.Assign) or not builds_on(outline, node, node.value, name):
        return ()
    is_joined = not {*JOINS, "append"}.isdisjoint(expressions.names_in(node.value))
    return node.targets if buildup in NUMBERS or is_joined else ()


def _changed_by(outline: SourceOutline, node: ast.AST, name: str) -> list[ast.expr]:
    """Those whose contents it builds on. To write fresh data over them, as a replay buffer does, builds nothing up."""
    if isinstance(node, ast.AugAssign):
        return [node.target]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return (
            node.args[:1]
            if node.func.attr == "at"
            else [node.func.value] * bool(_ADDS_IN_PLACE.fullmatch(node.func.attr))
        )
    if not isinstance(node, ast.Assign):
        return []
    if isinstance(getattr(node.value, "operand", node.value), ast.Constant):
        return [target for target in node.targets if isinstance(target, ast.Subscript)]
    parts = ast.walk(node.value)
    sums = (
        each
        for each in parts
        if isinstance(each, ast.BinOp) or (isinstance(each, ast.Call) and outline.scopes.callees(each))
    )
    is_own = any(builds_on(outline, node, each, name) for each in sums)
    return [each for target in node.targets for each in getattr(target, "elts", [target])] * is_own


def is_afresh(outline: SourceOutline, node: ast.AST, target: ast.expr) -> bool:
    """Whether the loop or function that changes it has just made it, or been given it, as a batch is."""
    name, block = name_of(target), outline.blocks[node]
    if isinstance(block, syntax.FUNCTIONS) and isinstance(target, ast.Name) and not isinstance(node, ast.Call):
        return outline.scopes.variable(target) == (block, name)
    makers = [block.target] if isinstance(block, ast.For) else []
    for each, _ in outline.steps[name]:
        if (
            isinstance(each, ast.Assign)
            and outline.blocks[each] is block
            and not builds_on(outline, each, each.value, name)
        ):
            makers += each.targets
    bound = (each for maker in makers for each in getattr(maker, "elts", [maker]))
    made = (outline.scopes.variable(each) for each in bound if not isinstance(each, ast.Subscript))
    return outline.scopes.variable(target) in made

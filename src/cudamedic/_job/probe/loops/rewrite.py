"""Rewrites the syntax tree of the user's modules, mainly so that their loops can be cut. Line numbers stay.

| written | runs as |
|---|---|
| `for x in items` | `for x in hooks.each(site, items)` |
| `while test` | `for () in hooks.repeat(site)`, with `if not test: break` |
| `step % 500 == 0` | `hooks.periodic(site, "==", step, 500, 0)`, once some loop is being cut |
| `if step > 10` | `if hooks.compare(site, ">", ..., step, 10)`, likewise |
| `except Exception: print(...)` | the same, after `hooks.swallowed(...)` |
| `torch.zeros(3)` | `hooks.made(torch.zeros(3))` |

Left alone: loops in `forward`, which are part of one step, and code that a compiler reads as bytecode.
"""

import ast
import copy
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeGuard

from ...._core.source.syntax import dotted_name, parse
from . import untaken_branches

RELAYS_ERRORS = True  # see _core/patching.py

HOOKS = "__cudamedic__"  # the name of the hooks among the builtins
_COMPILERS = {"numba", "taichi", "warp"}
_COMPILING_DECORATOR = re.compile(r"jit|vectorize|kernel")
_CATCHES_TORCH = re.compile(r"\b(Base)?Exception\b|RuntimeError|OutOfMemoryError")
_LOGS = re.compile(r"print|log|warn|write|error|exception|empty_cache|zero_grad|collect")
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<=", ast.In: "in"}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)

EditTree = Callable[[ast.Module, str], None]


def compile_rewritten(
    source: bytes | str | ast.Module,
    file: str,
    flags: int = 0,
    *,
    cuts_loops: bool,
    edit: EditTree | None = None,
    edit_last: EditTree | None = None,
) -> CodeType:
    """A tree is one cell of a notebook, and is changed in place."""
    plain = compile(source, file, "exec", flags, dont_inherit=True)  # its errors and warnings are the ones to show
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = source if isinstance(source, ast.Module) else ast.parse(source, file)
            if edit is not None:
                edit(tree, file)
            uses_compiler, differences = _outline((parse(file) or tree) if tree is source else tree)
            if not uses_compiler:
                tree = _Rewriter(file, cuts_loops, differences).visit(tree)
                if edit_last is not None:
                    edit_last(tree, file)
            return compile(ast.fix_missing_locations(tree), file, "exec", flags, dont_inherit=True)
    except (RecursionError, SyntaxError):  # a very long expression, or blocks nested to Python's limit
        return plain


@functools.lru_cache(maxsize=1)  # each cell of a notebook asks about the same tree
def _outline(whole: ast.Module) -> tuple[bool, set[frozenset[str]]]:
    return bool(_COMPILERS & _imported_packages(whole)), _differences(whole)


def _imported_packages(tree: ast.AST) -> set[str]:
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def _differences(tree: ast.AST) -> set[frozenset[str]]:
    """The pairs of operands of the module's subtractions."""
    subtractions = (node for node in ast.walk(tree) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub))
    return {frozenset(map(ast.unparse, (node.left, node.right))) for node in subtractions}


def _within(nodes: list[Any], not_into: tuple[type, ...]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, not_into):
            yield from _within(list(ast.iter_child_nodes(node)), not_into)


def _yields(loop: ast.For | ast.While) -> bool:
    return any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in _within(loop.body, _SCOPES))


def _enumerated(node: ast.expr) -> bool:
    is_call = isinstance(node, ast.Call) and dotted_name(node.func) == "enumerate"
    return is_call and bool(node.args) and not isinstance(node.args[0], ast.Starred)  # type: ignore[attr-defined]


def _at(like: ast.AST, dotted: str) -> ast.expr:
    """`hooks.a.b`. It lies at the start of `like`, since a call is attributed to the line where its name ends."""
    node: ast.expr = ast.Name(HOOKS, ast.Load())
    for attribute in dotted.split("."):
        node = ast.Attribute(node, attribute, ast.Load())
    for part in (part for part in ast.walk(node) if isinstance(part, ast.expr)):
        part.lineno = part.end_lineno = like.lineno  # type: ignore[attr-defined]
        part.col_offset = part.end_col_offset = like.col_offset  # type: ignore[attr-defined]
    return node


def hook_call(name: str, like: ast.AST, *arguments: Any) -> ast.Call:
    values = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    return ast.copy_location(ast.Call(_at(like, name), values, []), like)


def _once_cutting(original: ast.expr, name: str, *arguments: Any) -> ast.expr:
    hooked = hook_call(name, original, *copy.deepcopy(arguments))
    return ast.copy_location(ast.IfExp(_at(original, "meter.is_cutting"), hooked, original), original)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, cuts_loops: bool, differences: set[frozenset[str]]) -> None:
        self._differences = differences
        self._file = file
        self._cuts_loops = cuts_loops
        self._loops: list[ast.For | ast.While] = []  # those around the node being visited

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if any(_COMPILING_DECORATOR.search(ast.unparse(decorator)) for decorator in node.decorator_list):
            return node
        outer = self._cuts_loops
        self._cuts_loops = outer and node.name not in ("forward", "backward", "__getitem__")
        self.generic_visit(node)
        self._cuts_loops = outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        package, _, function = (dotted_name(node.func) or "").partition(".")
        return hook_call("made", node, node) if package == "torch" and function and "." not in function else node

    def _visit_loop(self, node: ast.For | ast.While) -> None:
        self._loops.append(node)
        self.generic_visit(node)
        self._loops.pop()

    def visit_For(self, node: ast.For) -> ast.AST:
        self._visit_loop(node)
        if self._cuts_loops:
            site = (self._file, node.lineno, _yields(node))
            items: Any = node.iter
            if _enumerated(items):
                node.iter = hook_call("each_numbered", items, site, items.func, *items.args)
                node.iter.keywords = items.keywords
            else:
                node.iter = hook_call("each", items, site, items)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self._visit_loop(node)
        if not self._cuts_loops or node.orelse or _yields(node):
            return node
        has_break = any(isinstance(inner, ast.Break) for inner in _within(node.body, (*_SCOPES, ast.For, ast.While)))
        can_leave = has_break or not isinstance(node.test, ast.Constant)
        leave = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []), node.test)
        rounds = hook_call("repeat", node.test, (self._file, node.lineno, False), can_leave)
        return ast.copy_location(ast.For(ast.Tuple([], ast.Store()), rounds, [leave, *node.body], [], None), node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        for handler in node.handlers:
            kinds = "Exception" if handler.type is None else ast.unparse(handler.type)
            if _CATCHES_TORCH.search(kinds) and all(map(_only_logs, handler.body)):
                is_last_resort = kinds.endswith("Exception") and not self._loops
                handler.body.insert(
                    0, ast.copy_location(ast.Expr(hook_call("swallowed", handler, is_last_resort)), handler)
                )
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        is_watched = untaken_branches.watch(self._file, node, self._loops)
        inner = list(_within([*node.body, *node.orelse], _SCOPES))
        self.generic_visit(node)
        if self._cuts_loops and not any(isinstance(part, ast.Raise) for part in inner):
            leaves = any(isinstance(part, (ast.Break, ast.Return)) or _calls_exit(part) for part in inner)
            node.test = self._condition(node.test, leaves)
        if is_watched:
            node.body.insert(0, ast.copy_location(ast.Expr(hook_call("take", node, (self._file, node.lineno))), node))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        symbol, left = _SYMBOLS.get(type(node.ops[0])), node.left
        if self._cuts_loops and len(node.ops) == 1 and symbol in ("==", "!=") and _is_remainder(left):
            return _once_cutting(node, "periodic", self._site(node), symbol, left.left, left.right, node.comparators[0])
        return node

    def _condition(self, test: ast.expr, leaves: bool) -> ast.expr:
        if isinstance(test, ast.BoolOp):
            test.values = [self._condition(value, leaves) for value in test.values]
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._condition(test.operand, leaves)
        elif _is_remainder(test):
            return _once_cutting(test, "remainder", self._site(test), test.left, test.right, 0)
        elif isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _SYMBOLS:
            mark = test.comparators[0]
            # A schedule that goes by `step - warm_up` must not be told that its warm-up is over before it is.
            is_ordering = isinstance(test.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE))
            is_schedule = is_ordering and frozenset(map(ast.unparse, (test.left, mark))) in self._differences
            if (not isinstance(mark, ast.Constant) or type(mark.value) is int) and not is_schedule:
                symbol = _SYMBOLS[type(test.ops[0])]
                return _once_cutting(test, "compare", self._site(test), symbol, leaves, test.left, mark)
        return test

    def _site(self, node: ast.expr) -> tuple[str, int, int]:
        return self._file, node.lineno, node.col_offset


def _only_logs(statement: ast.stmt) -> bool:
    """Whether a statement of a handler does nothing that could stand in for the work that failed."""
    if isinstance(statement, ast.If):
        return all(map(_only_logs, (*statement.body, *statement.orelse)))
    if isinstance(statement, ast.Expr):
        return bool(_LOGS.search(ast.unparse(statement).partition("(")[0]))
    return isinstance(statement, (ast.Pass, ast.Continue, ast.Break, ast.Delete, ast.Raise, ast.Import))


def _calls_exit(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and (dotted_name(node.func) or "").endswith(("exit", "quit"))


def _is_remainder(node: ast.AST) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)

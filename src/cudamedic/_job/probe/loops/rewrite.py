"""Rewrites the syntax tree of the user's modules so that the probe can follow them. Meaning and line numbers stay.

| written | runs as |
|---|---|
| `for x in items` | `for x in hooks.each(site, items)` |
| `for x in zip(a, b)`, or `islice` | the same, over `hooks.cut_short(zip, a, b)` |
| `while test` | `for () in hooks.repeat(site)`, with `if not test: break` |
| `len(losses)`, `0.5 * cos(step)` | the same, but through `hooks.tracker` while there is one |
| `str(step) in saves`, `self.calls += 1` | the same, and shown to `hooks.tracker` while there is one |
| `items[i]`, `rng.choice(items)`, `randint(1, 9)`, `open(path)`, `queue.get()` | likewise, through `hooks.picks` |
| `except Exception: print(...)` | the same, after `hooks.swallowed(...)` |
| `torch.zeros(3)` | `hooks.made(torch.zeros(3))` |

Left alone: loops in `forward`, which are part of one step, and code that a compiler reads as bytecode.
"""

import ast
import copy
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from ...._core.patching import Function
from ...._core.source.syntax import dotted_name, parse
from ...._core.source.variables import name_of
from . import arithmetic, pure_tests, untaken_branches
from .endless import can_leave
from .hook_calls import HOOKS, call_if_tracking, hook_call, if_tracking
from .pick_hooks import PickRewriter

RELAYS_ERRORS = True  # see _core/patching.py

_COMPILERS = {"numba", "taichi", "warp"}
_CATCHES_TORCH = re.compile(r"\b(Base)?Exception\b|RuntimeError|OutOfMemoryError")
_LOGS = re.compile(r"print|log|warn|write|error|exception|empty_cache|zero_grad|collect")
_PARTS_OF_A_PLACE = ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.Constant, ast.Load
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)

EditTree = Callable[[ast.Module, str], None]


def compile_rewritten(
    source: bytes | str | ast.Module,
    file: str,
    flags: int = 0,
    *,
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
            if not _uses_compiler((parse(file) or tree) if tree is source else tree):
                tree = _Rewriter(file).visit(tree)
                if edit_last is not None:
                    edit_last(tree, file)
            return compile(ast.fix_missing_locations(tree), file, "exec", flags, dont_inherit=True)
    except (RecursionError, SyntaxError):  # a very long expression, or blocks nested to Python's limit
        return plain


def follow_loops(function: Function) -> list[tuple[str, int]]:
    """Hook the outermost loops of a library's method, in place. Gives the file and line of each."""
    function = inspect.unwrap(function)
    code = function.__code__
    lines, first_line = inspect.getsourcelines(code)
    tree = ast.parse(f"class {function.__qualname__.split('.')[-2]}:\n{''.join(lines)}")
    ast.increment_lineno(tree, first_line - 2)
    rewriter = _LoopRewriter(code.co_filename, max_depth=1)
    compiled = compile(ast.fix_missing_locations(rewriter.visit(tree)), code.co_filename, "exec", dont_inherit=True)
    (of_class,) = (constant for constant in compiled.co_consts if isinstance(constant, CodeType))
    if HOOKS not in code.co_names:  # or else the library is a checkout of the user's, which has every hook already
        function.__code__ = next(each for each in of_class.co_consts if getattr(each, "co_name", "") == code.co_name)
    return rewriter.hooked


@functools.lru_cache(maxsize=1)  # each cell of a notebook asks about the same tree
def _uses_compiler(tree: ast.AST) -> bool:
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return any(name.partition(".")[0] in _COMPILERS for name in names)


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


def _with_cuts_hooked(items: ast.expr) -> ast.expr:
    """`zip` or `islice`, alone or within `enumerate` and a progress bar."""
    if not isinstance(items, ast.Call) or any(isinstance(each, ast.Starred) for each in items.args):
        return items
    if name_of(items.func) in ("zip", "islice") and not items.keywords:
        return hook_call("cut_short", items, items.func, *items.args)
    if name_of(items.func) in ("enumerate", "tqdm"):
        items.args[:1] = map(_with_cuts_hooked, items.args[:1])
    return items


class _LoopRewriter(ast.NodeTransformer):
    def __init__(self, file: str, max_depth: float = float("inf")) -> None:
        self._file = file
        self._max_depth = max_depth
        self._loops: list[ast.For | ast.While] = []  # those around the node being visited
        self.hooked: list[tuple[str, int]] = []

    def _visit_loop(self, node: ast.For | ast.While) -> tuple[str, int, bool] | None:
        """Gives its site, if it is to be hooked."""
        site = self._file, node.lineno, can_leave(node)
        self._loops.append(node)
        self.generic_visit(node)
        self._loops.pop()
        if len(self._loops) >= self._max_depth or _yields(node):
            return None
        self.hooked.append(site[:2])
        return site

    def visit_For(self, node: ast.For) -> ast.AST:
        if site := self._visit_loop(node):
            items: Any = _with_cuts_hooked(node.iter)
            if _enumerated(items):
                node.iter = hook_call("each_numbered", items, site, items.func, *items.args)
                node.iter.keywords = items.keywords
            else:
                node.iter = hook_call("each", items, site, items)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        site = self._visit_loop(node)
        if site is None or node.orelse:
            return node
        leave = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []), node.test)
        iterations = hook_call("repeat", node.test, site)
        return ast.copy_location(ast.For(ast.Tuple([], ast.Store()), iterations, [leave, *node.body], [], None), node)


class _Rewriter(_LoopRewriter, PickRewriter):
    _is_in_test = False
    _outlasting: frozenset[str] = frozenset()  # the names that some function declares global or nonlocal

    def visit_Module(self, node: ast.Module) -> ast.AST:
        declarations = (each for each in ast.walk(node) if isinstance(each, (ast.Global, ast.Nonlocal)))
        self._outlasting = frozenset(name for each in declarations for name in each.names)
        return super().visit_Module(node)

    def visit(self, node: ast.AST) -> Any:
        is_lookup = isinstance(node, ast.Call) and pure_tests.LOOKS_UP.fullmatch(name_of(node.func))
        is_test = is_lookup or isinstance(node, ast.Compare) or hasattr(node, "is_condition")
        if is_test and isinstance(node, ast.expr) and not self._is_in_test and pure_tests.is_pure(node):
            return self._visit_test(node)
        for condition in _conditions(node.test) if isinstance(node, (ast.If, ast.IfExp, ast.While, ast.Assert)) else ():
            vars(condition)["is_condition"] = True
        return super().visit(node)

    def _visit_test(self, test: ast.expr) -> Any:
        site, operands = (self._file, test.lineno, test.col_offset, test.end_col_offset), []

        def kept(position: int, operand: ast.expr) -> ast.expr:
            operands.append((call := hook_call("keep", operand, site, position, operand), copy.deepcopy(operand)))
            return call

        if not pure_tests.replace_operands(heard := copy.deepcopy(test), kept):
            return test
        function = arithmetic.tracked_within(pure_tests.as_function(copy.deepcopy(test)))
        self._is_in_test = True
        heard, plain = super().visit(heard), super().visit(test)
        self._is_in_test = False
        for call, operand in operands:  # which may hold tests of its own
            call.args[-1] = self.visit(operand)
        return if_tracking(hook_call("tested", test, heard, site, function, hasattr(test, "is_condition")), plain)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """The target is read again, so that must change nothing."""
        site, target = (self._file, node.lineno), copy.deepcopy(node.target)
        self.generic_visit(node)
        if not (place := _place_of(target)) or (isinstance(target, ast.Name) and target.id not in self._outlasting):
            return node
        before, after = (
            ast.copy_location(ast.Expr(call_if_tracking(hook, node, site, *copy.deepcopy(place))), node)
            for hook in ("tracker.strays.before_step", "tracker.strays.after_step")
        )
        return [before, node, after]

    def visit_BinOp(self, node: ast.BinOp | ast.JoinedStr) -> ast.AST:
        return self._tracking_arithmetic(node) or self.generic_visit(node)

    visit_JoinedStr = visit_BinOp

    def _tracking_arithmetic(self, node: ast.expr) -> ast.expr | None:
        """A layer's arithmetic is on tensors."""
        if not self._max_depth or not arithmetic.is_arithmetic(node) or any(map(self._is_picking, ast.walk(node))):
            return None
        return if_tracking(arithmetic.applied(node), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if tracked := self._tracking_arithmetic(node):
            return tracked
        name = dotted_name(node.func) or ""
        super().visit_Call(node)
        if name == "len":
            node.func = if_tracking(arithmetic.measuring(node), node.func)
        package, _, function = name.partition(".")
        return hook_call("made", node, node) if package == "torch" and function and "." not in function else node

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
        is_watched = untaken_branches.watch(self._file, node, self._loops) if self._loops or self._max_depth else False
        self.generic_visit(node)
        if is_watched and not self._loops:  # a loop may call it
            met = call_if_tracking("tracker.meet_branch", node.test, (self._file, node.lineno))
            node.test = ast.copy_location(ast.BoolOp(ast.Or(), [met, node.test]), node.test)
        if is_watched:
            node.body.insert(0, ast.copy_location(ast.Expr(hook_call("take", node, (self._file, node.lineno))), node))
        return node


def _conditions(test: ast.expr) -> list[ast.expr]:
    """Those that `and`, `or` and `not` join."""
    if isinstance(test, ast.BoolOp):
        return [condition for value in test.values for condition in _conditions(value)]
    return _conditions(test.operand) if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else [test]


def _place_of(target: ast.expr) -> list[ast.expr]:
    """Its value, or for an item its container and key. Nothing unless it consists of names and constants."""
    if isinstance(target, ast.Subscript):
        place = [target.value, target.slice]
    else:
        place = [target]
        target.ctx = ast.Load()  # type: ignore[attr-defined]
    parts = [part for each in place for part in ast.walk(each)]
    has_fixed_keys = all(isinstance(part.slice, ast.Constant) for part in parts if isinstance(part, ast.Subscript))
    return place if has_fixed_keys and all(isinstance(part, _PARTS_OF_A_PLACE) for part in parts) else []


def _only_logs(statement: ast.stmt) -> bool:
    """Whether a statement of a handler does nothing that could stand in for the work that failed."""
    if isinstance(statement, ast.If):
        return all(map(_only_logs, (*statement.body, *statement.orelse)))
    if isinstance(statement, ast.Expr):
        return bool(_LOGS.search(ast.unparse(statement).partition("(")[0]))
    return isinstance(statement, (ast.Pass, ast.Continue, ast.Break, ast.Delete, ast.Raise, ast.Import))

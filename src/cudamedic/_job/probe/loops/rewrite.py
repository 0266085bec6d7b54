"""Rewrites the syntax tree of the user's modules so that the probe can follow them. Meaning and line numbers stay.

| written | runs as |
|---|---|
| `for x in items` | `for x in hooks.each(site, items)` |
| `for x in zip(a, b)`, or `islice` | the same, over `hooks.cut_short(zip, a, b)` |
| `while test` | `for () in hooks.repeat(site)`, with `if not test: break` |
| `len(losses)`, `0.5 * cos(step)` | the same, but through `hooks.tracker` while there is one |
| `str(step) in saves` | the same, but first shown to `hooks.tracker` while there is one |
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
from . import pure_tests, untaken_branches
from .endless import can_leave

RELAYS_ERRORS = True  # see _core/patching.py

HOOKS = "__cudamedic__"  # the name of the hooks among the builtins
_COMPILERS = {"numba", "taichi", "warp"}
_COMPILING_DECORATOR = re.compile(r"jit|vectorize|kernel")
_CATCHES_TORCH = re.compile(r"\b(Base)?Exception\b|RuntimeError|OutOfMemoryError")
_LOGS = re.compile(r"print|log|warn|write|error|exception|empty_cache|zero_grad|collect")
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"}
_OPERATORS |= {ast.Mod: "mod", ast.Pow: "pow"}
_NUMERIC = re.compile(r"(math|np|numpy)\.\w+|int|float|round|abs|pow|cos|sin|exp|log|sqrt|floor|ceil")
DRAWS = re.compile(
    r"rand(n|int|range|om|om_sample)?|integers|uniform|triangular|gauss|\w+variate|(standard_|log)?normal|poisson"
    r"|geometric|(standard_)?(exponential|gamma|cauchy)|(negative_)?binomial|beta|zipf|pareto|bernoulli|laplace"
    r"|logistic|gumbel|weibull|chisquare|rayleigh|standard_t|wald|vonmises|hypergeometric|dirichlet"
    r"|rand(n|int)?_like|(random|uniform|(log_)?normal|exponential|geometric|cauchy|bernoulli)_"
    r"|_standard_gamma|_sample_dirichlet"
)
CHOOSES = re.compile(r"choices?|sample|multinomial")
CONVERTS = re.compile(r"item|int|float")
DISTINGUISHES = re.compile(r"unique(_consecutive)?|bincount|one_hot|(frozen)?set|Counter|fromkeys")
SEARCHES = re.compile(r"bisect(_left|_right)?|searchsorted")  # as among the running sums of weights
TAKES = re.compile(r"get(_nowait)?|pop(left)?|rotate|seek|execute")
SEEDS = re.compile(r"(manual_)?seed|set_?(rng_)?state|default_rng|Random(State)?")
_READS = re.compile(r"open|(im|dcm)?read\w*|load\w*|decode_\w+|fromfile|memmap|File")
LISTS = re.compile(r"[ir]?glob|listdir|scandir|iterdir")
PICKS = re.compile("|".join(each.pattern for each in (DRAWS, CHOOSES, SEARCHES, SEEDS, _READS)))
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


def _names_a_setting(call: ast.Call) -> bool:
    """As in `config.get("rate")`."""
    keys = (each.value for each in call.args[:1] if isinstance(each, ast.Constant))
    return any(isinstance(key, str) for key in keys) and name_of(call.func) != "execute"


def _distinguishes(call: ast.Call) -> bool:
    """Not `set()`, nor a method of that name."""
    if (name := name_of(call.func)).endswith("set") and (isinstance(call.func, ast.Attribute) or not call.args):
        return False
    return bool(DISTINGUISHES.fullmatch(name))


def _is_picker(value: ast.expr) -> bool:
    """Whether it gives a function that picks, as `rng.choice`, `itemgetter(*ids)` and `partial(sample, items)` do."""
    if isinstance(value, ast.Call):
        maker = name_of(value.func)
        return maker == "itemgetter" or (maker == "partial" and any(map(_is_picker, value.args[:1])))
    name = name_of(value) if dotted_name(value) else ""
    return bool(PICKS.fullmatch(name) or TAKES.fullmatch(name) or name == "__getitem__")


def _is_draw(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(DRAWS.fullmatch(name_of(node.func)))


def _names_for_picker(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.alias) and node.asname and PICKS.fullmatch(node.name):
        yield node.asname
    for target in node.targets if isinstance(node, ast.Assign) else ():
        pairs = zip(getattr(target, "elts", [target]), getattr(node.value, "elts", [node.value]), strict=False)  # type: ignore[attr-defined]
        yield from (name_of(each) for each, value in pairs if _is_picker(value))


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


def _if_tracking(tracked: ast.expr, plain: ast.expr) -> ast.expr:
    return ast.copy_location(ast.IfExp(_at(plain, "tracker"), tracked, plain), plain)


def _watched(hook: str, like: ast.AST, value: ast.expr) -> ast.expr:
    """A mere name is written twice, which spares the job a call while nothing watches."""
    if not dotted_name(value):
        return hook_call(hook, like, value)
    return ast.copy_location(ast.IfExp(_at(value, "picks"), hook_call(hook, like, copy.deepcopy(value)), value), value)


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


class PickRewriter(ast.NodeTransformer):
    _max_depth = float("inf")  # of the loops to hook; 0 within a layer or a dataset
    _stored: frozenset[str] = frozenset()  # the names that are given a function that picks
    _drawn: frozenset[str] = frozenset()  # and those that are given a random number

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self._stored = frozenset(name for each in ast.walk(node) for name in _names_for_picker(each))
        draws = (each for each in ast.walk(node) if isinstance(each, ast.Assign) and _is_draw(each.value))
        self._drawn = frozenset(name_of(each.targets[0]) for each in draws)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        decorators = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
        if any(_COMPILING_DECORATOR.search(dotted_name(decorator) or "") for decorator in decorators):
            return node
        outer, returns, node.returns = self._max_depth, node.returns, None
        if node.name in ("forward", "backward", "__getitem__"):
            self._max_depth = 0
        self.generic_visit(node)
        self._max_depth, node.returns = outer, returns
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node  # an annotation may be kept as text

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, is_method = name_of(node.func), isinstance(node.func, ast.Attribute)
        is_taking = is_method and TAKES.fullmatch(name) and not _names_a_setting(node)
        is_picking = PICKS.fullmatch(name) or LISTS.fullmatch(name) or is_taking or self._picks(node.func)
        is_picking = is_picking or self._converts_draw(node) or _distinguishes(node)
        is_mapping = name == "map" and node.args and (self._picks(node.args[0]) or _is_picker(node.args[0]))
        self.generic_visit(node)
        if is_picking and node.func.lineno == node.func.end_lineno:
            node.func = _watched("calling", node, node.func)
        elif is_mapping:
            node.args[0] = _watched("calling", node, node.args[0])
        return node

    def _converts_draw(self, call: ast.AST) -> bool:
        """As `torch.rand(1).item()` and `float(luck)` do."""
        if not isinstance(call, ast.Call) or not CONVERTS.fullmatch(name := name_of(call.func)):
            return False
        if isinstance(call.func, ast.Attribute) != (name == "item"):
            return False
        return any(_is_draw(part) or (isinstance(part, ast.Name) and part.id in self._drawn) for part in ast.walk(call))

    def _picks(self, function: ast.expr) -> bool:
        """`super()` takes no subscript."""
        if isinstance(function, ast.Call):
            return _is_picker(function)
        return bool(dotted_name(function)) and ((name := name_of(function)) == "__getitem__" or name in self._stored)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """An index is read in C, where a counter cannot notice it."""
        varies = any(isinstance(part, ast.Name) for part in ast.walk(node.slice))
        is_hooked = varies or (isinstance(node.slice, ast.Slice) and self._max_depth)  # it may have been shuffled
        self.generic_visit(node)
        if is_hooked and isinstance(node.ctx, ast.Load):
            node.value = _watched("indexed", node, node.value)
        return node


class _Rewriter(_LoopRewriter, PickRewriter):
    _is_in_test = False

    def visit(self, node: ast.AST) -> Any:
        is_lookup = isinstance(node, ast.Call) and pure_tests.LOOKS_UP.fullmatch(name_of(node.func))
        is_test = is_lookup or isinstance(node, ast.Compare) or hasattr(node, "is_condition")
        parts = pure_tests.split(node) if is_test and self._max_depth and not self._is_in_test else None  # type: ignore[arg-type]
        if parts is None:
            return super().visit(node)
        self._is_in_test = True
        function, plain = super().visit(parts[0]), super().visit(node)
        self._is_in_test = False
        shown = hook_call("tracker.try_ahead", node, function, hasattr(node, "is_condition"), *parts[1])
        return _if_tracking(ast.copy_location(ast.BoolOp(ast.Or(), [shown, copy.deepcopy(plain)]), node), plain)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self._tracking_arithmetic(node) or self.generic_visit(node)

    def _tracking_arithmetic(self, node: ast.expr) -> ast.expr | None:
        """A layer's arithmetic is on tensors, and a pattern of `match` can hold no name."""
        parts = list(ast.walk(node))
        if not self._max_depth or not all(map(_is_arithmetic, parts)) or any(map(self._converts_draw, parts)):
            return None
        has_variable = any(isinstance(part, ast.Name) for part in parts)
        return _if_tracking(_Applier().visit(copy.deepcopy(node)), node) if has_variable else None

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if arithmetic := self._tracking_arithmetic(node):
            return arithmetic
        name = dotted_name(node.func) or ""
        super().visit_Call(node)
        if name == "len":
            node.func = _if_tracking(hook_call("tracker.measuring", node, copy.copy(node.func)), node.func)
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
        for condition in _conditions(node.test):
            vars(condition)["is_condition"] = True
        self.generic_visit(node)
        if is_watched and not self._loops:  # a loop may call it
            met = _if_tracking(
                hook_call("tracker.meet_branch", node.test, (self._file, node.lineno)),
                ast.copy_location(ast.Constant(None), node.test),
            )
            node.test = ast.copy_location(ast.BoolOp(ast.Or(), [met, node.test]), node.test)
        if is_watched:
            node.body.insert(0, ast.copy_location(ast.Expr(hook_call("take", node, (self._file, node.lineno))), node))
        return node


class _Applier(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        function = _at(node, f"tracker.operators.{_OPERATORS[type(node.op)]}")
        return hook_call("tracker.apply", node, function, node.left, node.right)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return hook_call("tracker.apply", node, node.func, *node.args)


def _conditions(test: ast.expr) -> list[ast.expr]:
    """Those that `and`, `or` and `not` join."""
    if isinstance(test, ast.BoolOp):
        return [condition for value in test.values for condition in _conditions(value)]
    return _conditions(test.operand) if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else [test]


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return bool(_NUMERIC.fullmatch(dotted_name(node.func) or ""))
    return isinstance(
        node, (ast.Name, ast.Attribute, ast.Constant, ast.Load, ast.BinOp, ast.UnaryOp, ast.USub, *_OPERATORS)
    )


def _only_logs(statement: ast.stmt) -> bool:
    """Whether a statement of a handler does nothing that could stand in for the work that failed."""
    if isinstance(statement, ast.If):
        return all(map(_only_logs, (*statement.body, *statement.orelse)))
    if isinstance(statement, ast.Expr):
        return bool(_LOGS.search(ast.unparse(statement).partition("(")[0]))
    return isinstance(statement, (ast.Pass, ast.Continue, ast.Break, ast.Delete, ast.Raise, ast.Import))

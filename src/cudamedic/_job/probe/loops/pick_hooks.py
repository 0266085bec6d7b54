"""Rewrites what may pick data or draw random numbers, so that it goes through `hooks.picks` while that is set."""

import ast
import re
from collections.abc import Iterator

from ...._core.source.syntax import dotted_name
from ...._core.source.variables import name_of
from .hook_calls import watched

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
SELECTS = re.compile(r"take|index_select|getitem|islice")
SEEDS = re.compile(r"(manual_)?seed|set_?(rng_)?state|default_rng|Random(State)?")
_READS = re.compile(r"open|(im|dcm)?read\w*|load\w*|decode_\w+|fromfile|memmap|File")
LISTS = re.compile(r"[ir]?glob|listdir|scandir|iterdir")
PICKS = re.compile("|".join(each.pattern for each in (DRAWS, CHOOSES, SEARCHES, SEEDS, _READS)))
_COMPILING_DECORATOR = re.compile(r"jit|vectorize|kernel")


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

    def _is_picking(self, call: ast.AST) -> bool:
        if not isinstance(call, ast.Call):
            return False
        name, is_method = name_of(call.func), isinstance(call.func, ast.Attribute)
        is_taking = is_method and TAKES.fullmatch(name) and not _names_a_setting(call)
        is_selecting = SELECTS.fullmatch(name) and (name != "islice" or len(call.args) > 2)  # which then has a start
        is_named = PICKS.fullmatch(name) or LISTS.fullmatch(name) or is_selecting or is_taking
        return bool(is_named) or self._picks(call.func) or self._converts_draw(call) or _distinguishes(call)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, is_picking = name_of(node.func), self._is_picking(node)
        is_mapping = name == "map" and node.args and (self._picks(node.args[0]) or _is_picker(node.args[0]))
        self.generic_visit(node)
        if is_picking and node.func.lineno == node.func.end_lineno:
            node.func = watched("calling", node, node.func)
        elif is_mapping:
            node.args[0] = watched("calling", node, node.args[0])
        return node

    def _converts_draw(self, call: ast.Call) -> bool:
        """As `torch.rand(1).item()` and `float(luck)` do."""
        if not CONVERTS.fullmatch(name := name_of(call.func)):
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
            node.value = watched("indexed", node, node.value)
        return node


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

"""Finds what in the user's source derives from something that the rehearsal made up: in its value, or in its size too.

That is a placeholder, the answer to a request that was held back, or what a loop that jumped has gathered.

It has little regard for the order of statements, and takes a library's result to depend on all of its arguments, so it
errs towards yes. Blind spot: a value that passes through a file, another process's queue, or a library's global state.
"""

import ast
import enum
import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from ..facts.context import Guess, Place, RunningExpression, TracedFrame
from ..facts.progress import KeptTrue
from . import expressions, syntax
from .order import AssignmentOrder
from .scopes import Function, Scopes, parameters
from .variables import ADDERS, name_of


class Taint(enum.IntFlag):
    NONE = 0
    VALUE = 1
    SIZE = 2  # its length or its shape, or whether it is there at all
    ALL = 3
    STATE = 4  # an object of a library's, which may have kept such a value


_MUTATORS = {*ADDERS, "put", "write"}
_MEASURES = {"len", "shape", "size", "numel", "nelement", "dim", "ndim", "isinstance", "hasattr", "type"}
_GIVE_NUMBERS = {"item", "float", "int", "bool", "round"}
_KEEP_SIZES = {
    *("item", "tolist", "numpy", "cpu", "cuda", "to", "detach", "clone", "copy", "deepcopy", "astype", "flatten"),
    *("float", "double", "half", "int", "long", "bool", "round", "abs", "sqrt", "exp", "log", "clip", "clamp"),
    *("sum", "mean", "average", "median", "std", "min", "max", "argmin", "argmax", "any", "all", "sigmoid", "softmax"),
    *("tensor", "as_tensor", "from_numpy", "array", "asarray", "cat", "concatenate", "stack", "vstack", "hstack"),
    *("list", "tuple", "dict", "zip", "enumerate", "sorted", "reversed", "items", "values", "str", "format"),
}
_KEEP_NOTHING = {"generate", "print", "log"}
_TESTS_HEALTH = re.compile(r"isnan|isinf|isfinite")
_NOTHING = KeptTrue()
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def tests_health(test: ast.AST) -> bool:
    """A placeholder takes the way that any healthy run takes."""
    return any(_TESTS_HEALTH.fullmatch(name) for name in expressions.names_in(test))


class Taints:
    def __init__(
        self,
        guesses: Iterable[Guess],
        stack: Sequence[TracedFrame],
        others: Iterable[str] = (),
        *,
        made_up: Sequence[Place] = (),
        jumped: Sequence[Place] = (),
        kept_true: KeptTrue = _NOTHING,
    ) -> None:
        """`stack` has the user's frames at the moment that is asked about, and `others` more files to follow.

        `made_up` has statements of which no result is real. `jumped` has loops, and the statements that ran them.
        """
        self._sources: dict[ast.AST, Taint] = defaultdict(lambda: Taint.NONE)
        self._kept_true = kept_true
        self._keeping_state: set[ast.AST] = set()
        self._own_models: set[ast.AST] = set()
        self._jumped = {each for each in _statements_at(jumped) if isinstance(each, _LOOPS)}
        self._skippable = {node for loop in self._jumped for node in ast.walk(loop) if isinstance(node, ast.If)}
        for statement in (*_statements_at(made_up), *(set(_statements_at(jumped)) - self._jumped)):
            calls = (node for node in syntax.own_expressions(statement) if isinstance(node, ast.Call))
            self._sources.update(dict.fromkeys(calls, Taint.ALL))
        files = {*others, *(frame.expression.file for frame in stack), *(place.file for place in (*made_up, *jumped))}
        for guess in guesses:
            files.add(guess.expression.file)
            for node in expressions.nodes_of(guess.expression):
                self._note_source(node, guess)
        trees = [tree for tree in map(syntax.parse, files) if tree]
        self._scopes = Scopes(trees)
        self._order = AssignmentOrder(trees, self._scopes)
        self._running = {
            block for each in stack for block in syntax.enclosing(each.expression.file, each.expression.line)
        }
        # By the name whose assignment has brought it; by None if it came in any other way.
        self._variables: dict[Hashable, dict[ast.Name | None, Taint]] = defaultdict(dict)
        self._has_changed = bool(self._sources or self._jumped)
        while self._has_changed:
            self._has_changed = False
            self._pass_down(stack)
            for tree in trees:
                self._follow(tree.body, None, Taint.NONE, Taint.NONE)

    def _note_source(self, node: ast.AST, guess: Guess) -> None:
        if guess.is_within_own_model:
            self._own_models.add(node)
        elif guess.is_size:
            self._sources[node] |= Taint.SIZE
        else:
            self._sources[node] |= Taint.ALL if guess.is_within_call else Taint.VALUE
        if guess.is_within_call and not guess.is_within_model:
            self._keeping_state.add(node)

    def of(self, node: ast.AST) -> Taint:
        return self._of(node) & Taint.ALL

    def of_arguments(self, call: ast.Call) -> Taint:
        """With the object whose method it is."""
        receivers = [call.func.value] if isinstance(call.func, ast.Attribute) else [call.func]
        return self._of_all([*receivers, *call.args, *call.keywords]) & Taint.ALL

    def _of_all(self, nodes: Iterable[ast.AST]) -> Taint:
        found = Taint.NONE
        for node in nodes:
            found |= self._of(node)
        return found

    def _of(self, node: ast.AST) -> Taint:
        return self._sources.get(node, Taint.NONE) | self._derived(node)

    def _derived(self, node: ast.AST) -> Taint:
        if isinstance(node, ast.Name):
            return self._held(self._scopes.variable(node), read=node)
        if isinstance(node, ast.Call):
            return self._of_call(node)
        if isinstance(node, ast.Attribute):
            owner = self._of(node.value)
            if node.attr in _MEASURES or node.attr in ("dtype", "device"):
                return _measured(owner) if node.attr in _MEASURES else Taint.NONE
            return self._held(node.attr) | (Taint.ALL if owner & Taint.STATE else owner)
        parts = self._of_all(ast.iter_child_nodes(node))
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            return _measured(parts)
        deciding: list[Any] = []
        if isinstance(node, ast.Subscript):
            deciding = [node.slice]
        elif isinstance(node, (ast.IfExp, ast.comprehension)):
            deciding = [node.test] if isinstance(node, ast.IfExp) else node.ifs
        elif isinstance(node, (ast.SetComp, ast.Set)) or _repeats_list(node):
            deciding = list(ast.iter_child_nodes(node))
        decided = self._of_all(deciding)
        return parts | (Taint.ALL if decided & Taint.VALUE else Taint.NONE)

    def _of_call(self, call: ast.Call) -> Taint:
        name, callees = name_of(call.func), self._scopes.callees(call)
        returned = Taint.NONE
        for callee in [*callees, *(self._scopes.named("forward") if call in self._own_models else ())]:
            returned |= self._held((callee, "return"))
        if callees and isinstance(call.func, ast.Name):
            return returned
        is_method = isinstance(call.func, ast.Attribute)
        receiver = self._of(call.func.value if isinstance(call.func, ast.Attribute) else call.func)
        given = (receiver | self._of_all([*call.args, *call.keywords])) & Taint.ALL
        if is_method and receiver & Taint.STATE:
            return Taint.ALL
        if name in _MEASURES:
            return _measured(given)
        if name in _GIVE_NUMBERS and (name == "item" or not is_method):
            return Taint.VALUE if given else Taint.NONE
        return returned | (given if name in _KEEP_SIZES or not given else Taint.ALL)

    def _held(self, variable: Hashable, read: ast.Name | None = None) -> Taint:
        found = Taint.NONE
        for target, taint in self._variables.get(variable, {}).items():
            if not (read and target and self._order.is_too_late(target, read)):
                found |= taint
        return found

    def _add(self, variable: Hashable | None, taint: Taint, target: ast.Name | None = None) -> None:
        if taint and variable is not None:
            known = self._variables[variable].get(target, Taint.NONE)
            self._variables[variable][target] = known | taint
            self._has_changed |= taint not in known

    def _pass_down(self, stack: Sequence[TracedFrame]) -> None:
        """The traceback shows the calls that no name does, such as that of a module's `forward`."""
        for caller, frame in itertools.pairwise(stack):
            blocks = syntax.enclosing(frame.expression.file, frame.expression.line)
            function = next((block for block in reversed(blocks) if isinstance(block, syntax.FUNCTIONS)), None)
            if function is None:
                continue
            for name in frame.handed:
                self._add((function, name), Taint.VALUE)
            for call in expressions.nodes_of(caller.expression):
                if isinstance(call, ast.Call) and function not in self._scopes.callees(call):
                    for name in parameters(function):
                        self._add((function, name), self._of_all([*call.args, *call.keywords]) & Taint.ALL)

    def _follow(self, body: list[Any], function: Function | None, decided: Taint, counted: Taint) -> None:
        """`decided` is for all that the block assigns, and `counted` for what it builds up."""
        for statement in body:
            self._follow_statement(statement, function, decided, counted | decided)
            if isinstance(statement, syntax.FUNCTIONS):
                self._follow(statement.body, statement, Taint.NONE, Taint.NONE)
                continue
            inner_decided, inner_counted = decided, counted
            test = getattr(statement, "test", getattr(statement, "subject", None))
            if isinstance(statement, _LOOPS):
                inner_counted |= Taint.ALL if statement in self._jumped else Taint.NONE
                # While the loop runs, its counts are true whenever it may end.
                if statement not in self._running and self.decides_end(statement):
                    inner_counted = Taint.ALL
                    self._add(self._scopes.variable(getattr(statement, "target", statement)), Taint.VALUE)
            elif statement in self._skippable:
                inner_decided = Taint.ALL
            elif test is not None and self.of(test) and not tests_health(test):
                inner_decided = Taint.ALL
                if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Continue):
                    counted = Taint.ALL
            for field in ("body", "handlers", "cases", "orelse", "finalbody"):
                self._follow(getattr(statement, field, []), function, inner_decided, inner_counted)

    def decides_end(self, loop: ast.For | ast.AsyncFor | ast.While) -> bool:
        if self.of(loop.test) if isinstance(loop, ast.While) else self.of(loop.iter) & Taint.SIZE:
            return True
        branches = (node for node in ast.walk(loop) if isinstance(node, ast.If) and not tests_health(node.test))
        return any(self.of(branch.test) for branch in branches if leaves(branch))

    def _follow_statement(self, statement: Any, function: Function | None, decided: Taint, counted: Taint) -> None:
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                is_own = name_of(target) in expressions.names_in(statement.value) and not self._is_counter(target)
                is_built_up = is_own or isinstance(target, ast.Subscript)
                self._assign(target, statement.value, counted if is_built_up else decided)
        elif isinstance(statement, ast.AugAssign):
            is_stepped = self._jumped and isinstance(statement.value, ast.Constant)  # a jump moves it, or runs it
            is_true_count = is_stepped or self._is_counter(statement.target)
            self._assign(statement.target, statement.value, Taint.NONE if is_true_count else counted)
        elif isinstance(statement, (ast.For, ast.AsyncFor)):
            self._assign(statement.target, statement.iter, Taint.NONE, may_pair=False)
        elif isinstance(statement, ast.Return) and function:
            self._return(function, statement.value, decided)
        for node in syntax.own_expressions(statement):
            if isinstance(node, ast.Call):
                self._follow_call(node, counted)
            elif isinstance(node, ast.comprehension):
                self._assign(node.target, node.iter, Taint.NONE, may_pair=False)
            elif isinstance(node, ast.NamedExpr):
                self._assign(node.target, node.value, decided)
            elif isinstance(node, ast.withitem) and node.optional_vars:
                self._assign(node.optional_vars, node.context_expr, decided)
            elif isinstance(node, (ast.Yield, ast.YieldFrom)) and function:
                self._return(function, node.value, decided)

    def _is_counter(self, target: ast.expr) -> bool:
        return not isinstance(target, ast.Subscript) and name_of(target) in self._kept_true.counters

    def _return(self, function: Function, value: ast.expr | None, decided: Taint) -> None:
        taint = decided | (self._of(value) if value else Taint.NONE)
        self._add((function, "return"), taint)
        if isinstance(value, ast.Tuple) and not any(isinstance(each, ast.Starred) for each in value.elts):
            for position, element in enumerate(value.elts):
                self._add((function, position), decided | self._sources.get(value, Taint.NONE) | self._of(element))
        else:
            self._add((function, "any position"), taint)

    def _assign(self, target: ast.expr, value: ast.expr, extra: Taint, *, may_pair: bool = True) -> None:
        if not isinstance(target, (ast.Tuple, ast.List)):
            key = self.of(target.slice) if isinstance(target, ast.Subscript) else Taint.NONE
            extra |= self._sources.get(target, Taint.NONE) | (Taint.ALL if key else Taint.NONE)
            variable, taint = self._scopes.variable(target), self._of(value) | extra
            if taint and _writes_item(target) and name_of(target) in self._kept_true.arrays:
                taint = Taint.VALUE
            self._add(variable, taint, target if isinstance(target, ast.Name) else None)
            return
        may_pair = may_pair and value not in self._sources and not any(isinstance(x, ast.Starred) for x in target.elts)
        is_own_call = isinstance(value, ast.Call) and isinstance(value.func, ast.Name)
        callees = self._scopes.callees(value) if may_pair and is_own_call else []  # type: ignore[arg-type]
        for position, element in enumerate(target.elts):
            if may_pair and isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
                self._assign(element, value.elts[position], extra)
            elif callees:
                for callee in callees:
                    returned = self._held((callee, position)) | self._held((callee, "any position"))
                    self._assign(element, ast.Constant(None), extra | returned)
            else:
                self._assign(element, value, extra, may_pair=False)

    def _follow_call(self, call: ast.Call, counted: Taint) -> None:
        name, callees = name_of(call.func), self._scopes.callees(call)
        for callee in callees:
            self._bind(call, callee)
        receiver = call.func.value if isinstance(call.func, ast.Attribute) else call.func
        root = (syntax.dotted_name(receiver) or name_of(receiver)).partition(".")[0]
        if name_of(receiver) in ("self", "cls") or root in self._scopes.imported:
            return
        arguments = self._of_all([*call.args, *call.keywords])
        given = (arguments | self._sources.get(call, Taint.NONE)) & Taint.ALL
        may_keep = not callees and name not in _KEEP_SIZES and name not in _KEEP_NOTHING
        if receiver is not call.func and (name in _MUTATORS or name.endswith("_")):
            is_set = name == "add" and given
            self._add(self._scopes.variable(receiver), Taint.ALL if is_set else given | counted)
        elif may_keep and (call in self._keeping_state or arguments & Taint.VALUE):
            self._add(self._scopes.variable(receiver), Taint.STATE)

    def _bind(self, call: ast.Call, callee: Function) -> None:
        names = parameters(callee)
        is_in_order = not callee.args.vararg and not any(isinstance(each, ast.Starred) for each in call.args)
        for position, argument in enumerate(call.args):
            for name in names[position : position + 1] if is_in_order else names:
                self._add((callee, name), self._of(argument))
        for keyword in call.keywords:
            for name in [keyword.arg] if keyword.arg in names else names:
                self._add((callee, name), self._of(keyword.value))


def reaches(
    stack: Sequence[Place],
    *,
    failing: RunningExpression | None = None,
    made_up: Sequence[Place] = (),
    jumped: Sequence[Place] = (),
    kept_true: KeptTrue = _NOTHING,
) -> bool:
    """Whether those have a say in the innermost line of a stack, or its `failing` call, or in a test before it."""
    frames = [TracedFrame(RunningExpression(place.file, place.line)) for place in stack]
    taints = Taints((), frames, made_up=made_up, jumped=jumped, kept_true=kept_true)
    blocks = [block for place in stack[-1:] for block in syntax.enclosing(place.file, place.line)]
    asked = [*(block for block in blocks[:-1] if isinstance(block, (ast.If, ast.While))), *blocks[-1:]]
    calls = [node for node in expressions.nodes_of(failing) if isinstance(node, ast.Call)] if failing else []
    if failing and failing.start and calls and isinstance(blocks[-1], (ast.Assign, ast.Expr)):
        asked[-1] = ast.Expr(calls[0])
    nodes = [node for block in asked for node in syntax.own_expressions(block)]
    overwritten = {node.value for node in nodes if isinstance(node, ast.Subscript) and syntax.is_store(node)}
    read = (node for node in nodes if not syntax.is_store(node))
    return any(taints.of(node) & (Taint.SIZE if node in overwritten else Taint.ALL) for node in read)


def _writes_item(target: ast.expr) -> bool:
    """Of a variable or an attribute itself, and not of one of its items, which may be a dict."""
    return isinstance(target, ast.Subscript) and not isinstance(target.value, ast.Subscript)


def _statements_at(places: Sequence[Place]) -> list[ast.AST]:
    return [statement for place in places for statement in syntax.enclosing(place.file, place.line)[-1:]]


def leaves(branch: ast.If) -> bool:
    return any(isinstance(statement, (ast.Break, ast.Return)) for statement in (*branch.body, *branch.orelse))


def _measured(taint: Taint) -> Taint:
    return Taint.VALUE if taint & Taint.SIZE else Taint.NONE


def _repeats_list(node: ast.AST) -> bool:
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    return is_product and any(isinstance(side, (ast.List, ast.Tuple)) for side in ast.iter_child_nodes(node))

"""Asks whether a failure derives from a placeholder: by the operands that it is about, and the tests that led to it.

What else its line mentions, in a message or in another expression, does not count.
"""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence

from ..._core.facts import Assertion, Failure, OutOfMemory, Place
from ..._core.facts.context import Guess, RunningExpression, TracedFrame
from ..._core.source import expressions, syntax
from ..._core.source.taint import Taint, Taints, leaves, tests_health
from ..._core.source.variables import name_of

_UNKNOWN_COLUMN = r": dict contains fields not in fieldnames: '"  # csv's word for a KeyError
_DEPENDS_ON_VALUES = re.compile(
    r"AssertionError|IndexError|ZeroDivisionError|StopIteration|RuntimeError|FloatingPointError|OverflowError"
    rf"|ValueError(?!{_UNKNOWN_COLUMN})"
    r"|UnboundLocalError|NameError|SystemExit|StatisticsError|LinAlgError|Exception|KeyError: [^'\"]|.*NoneType"
)
_ABOUT_NAMES = re.compile(
    r"TypeError|AttributeError|ImportError|ModuleNotFoundError|KeyError|UnpicklingError|ValueError"
)
_EXITS = {"exit", "quit"}
_TAKES_SIZES = {"view", "reshape", "expand", "repeat", "split", "chunk", "narrow", "topk", "unflatten", "interpolate"}
_MAKES_TENSOR = re.compile(r"(?i).*tensor|from_numpy|full|arange|randint|cuda|to|cpu|long|int|clone")
_ASKS_SIZE = re.compile(r"\.(shape|ndim|dtype)\b|\.(size|dim|numel)\(")
# A smaller request is only the last straw, and the job is short of memory whatever its size.
_DECISIVE_SHARE = 0.25


def depends_on_values(failure: Failure) -> bool:
    """Whether it is of a kind that other numbers might have avoided."""
    return bool(_DEPENDS_ON_VALUES.match(f"{failure.kind}: {failure.message}"))


def led_to_failure(guesses: Sequence[Guess], failure: Failure, *, is_about_sizes: bool) -> bool:
    stack = [frame for frame in failure.frames if frame.is_users]
    if not guesses or not stack:
        return False
    running = [frame.expression for frame in stack]
    if failure.context.module and not failure.has_model_guessed:  # what it read in earlier steps is gone
        guesses = [guess for guess in guesses if not (guess.is_within_model and guess.expression in running)]
    is_in_call = [guess.is_within_call and guess.expression in running for guess in guesses]
    if not any(is_in_call):
        stack = [TracedFrame(frame.expression) for frame in stack]  # what a library has handed down is real
    within = [each for each, is_in in zip(guesses, is_in_call, strict=True) if is_in and each.expression == running[-1]]
    if any(_may_reach(guess, failure, is_about_sizes) for guess in within):
        return True

    taints = Taints([guess for guess in guesses if guess not in within], stack)
    blocks = syntax.enclosing(running[-1].file, running[-1].line)
    nodes = expressions.nodes_of(running[-1])
    if any(taints.of(branch.test) for each in running for branch in _optional_branches(each)):
        return True
    if blocks and _is_deliberate(blocks[-1], failure):
        return _is_decided(taints, blocks)
    return any(_has_tainted_operand(taints, node, failure, is_about_sizes) for node in nodes)


def _may_reach(guess: Guess, failure: Failure, is_about_sizes: bool) -> bool:
    """Of a guess and a failure that are both somewhere inside one call of a library."""
    module, innermost = failure.context.module, failure.frames[-1]
    if not depends_on_values(failure) or failure.is_in_loader:
        return False
    if module and (failure.operator or not guess.is_within_model):  # a trainer gives its model nothing that it has read
        return False
    return guess.is_size or not (is_about_sizes or _checks_size(innermost.expression))


def _checks_size(raising: RunningExpression) -> bool:
    blocks = syntax.enclosing(raising.file, raising.line)
    checks = [block for block in blocks[-2:] if isinstance(block, (ast.If, ast.Assert))]
    if not checks or not isinstance(blocks[-1], (ast.Raise, ast.Assert)):
        return False
    comparisons = [node for node in ast.walk(checks[-1].test) if isinstance(node, ast.Compare)]
    return bool(comparisons) and all(_ASKS_SIZE.search(ast.unparse(node)) for node in comparisons)


def _optional_branches(expression: RunningExpression) -> Iterator[ast.If]:
    """Those around it, but for what any run takes: it is healthy, and it has a first best value."""
    blocks = syntax.enclosing(expression.file, expression.line)
    for block, inner in itertools.pairwise(blocks):
        if isinstance(block, ast.If) and not tests_health(block.test):
            is_flag = inner in block.body and expressions.RECORD.search(name_of(block.test))
            if not is_flag and not expressions.keeps_record(block.body if inner in block.body else block.orelse):
                yield block


def led_to_exit(guesses: Sequence[Guess], stack: Sequence[TracedFrame]) -> bool:
    """Whether a job that has exited with code 0 might have gone on."""
    stack = [frame for frame in stack if frame.is_users]
    if not guesses or not stack:
        return False
    taints = Taints(guesses, stack)
    blocks = [block for each in stack for block in syntax.enclosing(each.expression.file, each.expression.line)]
    is_in_loop = any(isinstance(block, (ast.For, ast.While)) for block in blocks)
    branches = (branch for each in stack for branch in _optional_branches(each.expression))
    return any(taints.of(branch.test) and (is_in_loop or not branch.orelse) for branch in branches)


def decide_line(guesses: Sequence[Guess], place: Place) -> bool:
    """Whether they have a say in the test at this line, or in one that leads to it."""
    taints = Taints(guesses, [TracedFrame(RunningExpression(place.file, place.line))])
    blocks = syntax.enclosing(place.file, place.line)
    return any(taints.of(block.test) for block in blocks if isinstance(block, (ast.If, ast.While)))


def _is_deliberate(statement: ast.AST, failure: Failure) -> bool:
    if isinstance(statement, ast.Raise):
        return not failure.operator
    return failure.kind == ("AssertionError" if isinstance(statement, ast.Assert) else "SystemExit")


def _is_decided(taints: Taints, blocks: list[ast.AST]) -> bool:
    """Whether a placeholder has brought the job to a `raise`, a failed `assert` or an exit, or has chosen its code."""
    statement, tests = blocks[-1], list[ast.AST]()
    functions = [position for position, block in enumerate(blocks) if isinstance(block, syntax.FUNCTIONS)]
    for block, inner in itertools.pairwise(blocks[functions[-1] if functions else 0 :]):
        tests += [block.test] if isinstance(block, (ast.If, ast.While)) else []
        if isinstance(block, (ast.For, ast.While)) and inner in block.orelse and taints.decides_end(block):
            return True
        if isinstance(block, ast.Try) and inner in block.handlers:
            tests += [node for each in block.body for node in ast.walk(each) if isinstance(node, ast.Call)]
    # One that nothing guards is reached whenever the job has not left before it.
    if not isinstance(statement, ast.Assert) and not any(isinstance(block, ast.If) for block in blocks[-2:-1]):
        scope = blocks[-2] if len(blocks) > 1 else None
        earlier = (node for node in (ast.walk(scope) if scope else ()) if isinstance(node, ast.If))
        tests += [node.test for node in earlier if leaves(node) or isinstance(node.body[-1], ast.Continue)]
    if isinstance(statement, ast.Assert):
        tests.append(statement.test)
    for call in syntax.own_expressions(statement):
        if isinstance(call, ast.Call) and name_of(call.func) in (*_EXITS, "SystemExit"):
            tests += [code for code in call.args if not isinstance(code, ast.JoinedStr)]
    return any(map(taints.of, tests))


def _has_tainted_operand(taints: Taints, node: ast.AST, failure: Failure, is_about_sizes: bool) -> bool:
    may_be_values = depends_on_values(failure) or not _ABOUT_NAMES.match(failure.kind)
    if isinstance(node, ast.Subscript) and (may_be_values or failure.kind == "KeyError"):
        return bool(taints.of(node.slice) or (may_be_values and taints.of(node.value) & Taint.SIZE))
    if not may_be_values:
        return False
    if isinstance(node, ast.BinOp) and failure.kind == "ZeroDivisionError":
        return bool(taints.of(node.right))
    if isinstance(node, ast.Call):
        is_about_sizes = is_about_sizes and name_of(node.func) not in _TAKES_SIZES
    taint = taints.of_arguments(node) if isinstance(node, ast.Call) else taints.of(node)
    return bool(taint & (Taint.SIZE if is_about_sizes else Taint.ALL))


def led_to_assertion(guesses: Sequence[Guess], assertion: Assertion) -> bool:
    """Whether the values were uploaded from placeholders, or what they refer to was sized by some."""
    subject, made = assertion.subject, assertion.values.origin
    layers = (assertion.head, subject and subject.holder and subject.holder.module)
    sized = [layer.made for layer in layers if layer and layer.made]
    sized += [subject.origin] if subject and subject.origin and assertion.kind == "index" else []
    taints = _taints_at(guesses, assertion.context.stack, [*filter(None, [made]), *sized])
    uploads = (call for call in _calls(made) if _MAKES_TENSOR.fullmatch(name_of(call.func)))
    if any(taints.of(call) & Taint.VALUE for call in uploads):
        return True
    return any(taints.of(call) & Taint.SIZE for place in sized for call in _calls(place))


def led_to_shortage(guesses: Sequence[Guess], shortage: OutOfMemory, room_bytes: int) -> bool:
    """Whether the size of the request that failed was guessed."""
    context = shortage.context
    if shortage.requested_bytes < _DECISIVE_SHARE * room_bytes or not context.place or context.phase == "backward":
        return False
    taints = _taints_at(guesses, context.stack, [])
    statements = syntax.enclosing(context.place.file, context.place.line)[-1:]
    return any(taints.of(node) & Taint.SIZE for each in statements for node in syntax.own_expressions(each))


def _taints_at(guesses: Sequence[Guess], stack: Sequence[Place], others: Sequence[Place]) -> Taints:
    """What a library has read in a call that is still running is not known to have gone anywhere."""
    running = {(place.file, place.line) for place in stack}
    ended = (
        each
        for each in guesses
        if not each.is_within_call or (each.expression.file, each.expression.line) not in running
    )
    frames = [TracedFrame(RunningExpression(place.file, place.line)) for place in stack]
    return Taints(ended, frames, (place.file for place in others))


def _calls(place: Place | None) -> Iterator[ast.Call]:
    statements = syntax.enclosing(place.file, place.line)[-1:] if place else []
    return (node for each in statements for node in syntax.own_expressions(each) if isinstance(node, ast.Call))

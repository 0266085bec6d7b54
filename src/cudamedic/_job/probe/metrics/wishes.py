"""Reads off the source which way the job wants a metric to go. A wrong guess can only make it stop early."""

import ast
import enum
import functools
import re
from typing import NamedTuple

from ...._core.facts.context import RunningExpression
from ...._core.source import expressions, syntax


class Direction(enum.Enum):
    FALLS = enum.auto()
    RISES = enum.auto()
    STAYS = enum.auto()


class Wish(NamedTuple):
    direction: Direction
    is_count: bool = False


_WORDS = {
    Wish(Direction.FALLS): "loss(es)?|criterion|cost|err(ors?)?|r?mse|mae|mape|nll|ppl|perplexity|entropy|lpips",
    Wish(Direction.RISES): "acc(uracy|uracies|s)?|m?ious?|dices?|jaccard|auc|auroc|psnr|ssim|precision|recall|correct",
    Wish(Direction.FALLS, is_count=True): "fps?|fns?",
    Wish(Direction.RISES, is_count=True): "tps?|inter|intersect(ions?)?",
    Wish(Direction.STAYS, is_count=True): "unions?",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBER_FORMAT = re.compile(r"(?i)fp(8|16|32|64)|_fn\b")


@functools.lru_cache(maxsize=1024)
def wish_at(read: RunningExpression, function: str, origin: tuple[str, int] | None) -> Wish | None:
    """By the nearest names that tell: in the expression, its statement, the line that made the value, the function."""
    statements = syntax.enclosing(read.file, read.line)[-1:]
    targets = [node for each in statements for node in syntax.own_expressions(each) if syntax.is_store(node)]
    made = syntax.enclosing(*origin)[-1:] if origin else []
    nearest = (expressions.nodes_of(read), targets, statements, made)
    texts = [" ".join(name for node in nodes for name in expressions.names_in(node)) for nodes in nearest]
    return next(filter(None, map(_wish_in, (*texts, function))), None)


def _wish_in(text: str) -> Wish | None:
    words = [word.lower() for word in _WORD.findall(_NUMBER_FORMAT.sub("", text))]
    found = [wish for wish, pattern in _WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
    return found[0] if len(found) == 1 else None


@functools.lru_cache(maxsize=256)
def answer_that_improves(test: RunningExpression) -> bool | None:
    """For a comparison with the best value so far, and None for any other."""
    if not any(
        expressions.RECORD.search(name) for node in expressions.nodes_of(test) for name in expressions.names_in(node)
    ):
        return None
    branch = syntax.enclosing(test.file, test.line)[-1]
    if not isinstance(branch, ast.If):
        return True
    inside = [node for statement in branch.body for node in ast.walk(statement)]
    gives_up = any(isinstance(node, (ast.AugAssign, ast.Break, ast.Raise)) for node in inside)
    is_negated = isinstance(branch.test, ast.UnaryOp) and isinstance(branch.test.op, ast.Not)
    return (expressions.keeps_record(branch.body) or not gives_up) != is_negated

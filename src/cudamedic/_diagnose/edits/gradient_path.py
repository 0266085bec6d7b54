"""Says which expressions pass a gradient on, so that `flow` can follow a value past the line at which the job failed.

Blind spots: what a function does with an argument other than return it, and variables that are read by another name.
"""

from collections.abc import Iterator

import libcst as cst

from ..._core.source import flow, variables
from .code import Code
from .fault import Fault

ADDERS = {*variables.ADDERS, "add_", "lerp_", "copy_"}
_MAX_TRAIL = 300
_TRAINED_METHODS = ("forward", "training_step", "compute_loss")
# What these give has no gradient in torch either.
_ENDS = {
    *("argmax", "argmin", "argsort", "argwhere", "nonzero", "linear_sum_assignment", "searchsorted", "digitize"),
    *("len", "size", "shape", "ndim", "dtype", "device", "int", "long", "bool", "range", "choice", "detach"),
}
_NO_GRADIENT = (cst.Comparison, cst.FormattedStringExpression, cst.Index, cst.Slice, cst.CompIf)


def backward_passes(fault: Fault, code: Code) -> list[Code]:
    """The calls of `backward` whose loss is computed from a value; or the `return` that gives it to one."""
    is_training = bool(fault.calls("backward", "fit", "train"))

    def is_end(user: Code) -> bool:
        is_output = user.is_a(cst.Return) and user.function_name in _TRAINED_METHODS
        return user.callee == "backward" or (is_output and is_training)

    trail = flow.follow([code], lambda step: () if is_end(_user_of(step)) else _following(fault, step), _MAX_TRAIL)
    return list(filter(is_end, map(_user_of, trail)))


def _user_of(code: Code) -> Code:
    kinds = (cst.BaseExpression, cst.BaseSmallStatement, cst.BaseCompoundStatement, cst.CompFor, *_NO_GRADIENT)
    return code.method_call or code.within(*kinds) or code.script.root


def _following(fault: Fault, code: Code) -> Iterator[Code]:
    user = _user_of(code)
    if target := code.assigned_to:
        yield from reads_after(target, user)
    elif user.is_a(cst.AugAssign):
        yield from reads_after(user.operands[0], user)
    elif user.is_a(cst.For, cst.CompFor):
        names = {each.text for each in user.part(user.node.target).unpacked()}
        block = user if user.is_a(cst.For) else user.parent
        yield from (each for each in block.find(cst.Name) if each.text in names and user.operands[0] != each)
    elif user.is_a(cst.Return):
        yield from fault.calls(user.function_name)
    elif user.is_a(cst.Tuple) and user.parent.is_a(cst.Return):  # such as `return loss, accuracy`
        for call in fault.calls(user.function_name):
            targets = call.assigned_to.unpacked() if call.assigned_to else []
            if len(targets) == len(user.operands) and code in user.operands:
                yield from reads_after(targets[user.operands.index(code)], call)
    elif user.is_a(cst.Dict):
        is_loss = code.parent.is_a(cst.DictElement) and code.parent.operands[0].literal == "loss"
        yield from [user] if is_loss else []
    elif user.callee in ADDERS and user.receiver and user.receiver != code and user.parent.is_a(cst.Expr):
        yield from reads_after(user.receiver, user)
    elif user.is_a(cst.BaseExpression) and not user.is_a(*_NO_GRADIENT) and not _ends(user, code):
        yield user


def _ends(user: Code, code: Code) -> bool:
    is_test = user.is_a(cst.IfExp) and user.node.test is code.node
    return is_test or user.callee in _ENDS or (user.is_a(cst.Attribute) and user.name in _ENDS)


def reads_after(targets: Code, assignment: Code) -> Iterator[Code]:
    """Of the variables that a statement sets."""
    script = assignment.script
    for target in targets.unpacked():
        while target.is_a(cst.Subscript) and target.operands[-1].literal is None:
            target = target.operands[0]
        yield from script.codes_of(flow.reads_after(script.syntax_tree, assignment.statement.lines[-1], target.text))

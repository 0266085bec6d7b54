"""Edits of a DataLoader's options, and of the loops that read it."""

import libcst as cst

from . import edits, settings
from .code import Code
from .edits import Edit
from .fault import Fault


def failing_loader(fault: Fault) -> Code | None:
    """The call that made it."""
    loader = fault.failure.loader
    calls = [code for code in fault.expressions_at(loader.place if loader else None) if code.is_a(cst.Call)]
    made = [call for call in calls if call.callee.endswith("Loader")]
    used = {operand.value.birth for frame in fault.frames() for operand in frame}
    return next((call for call in made if call.value.birth in used), next(iter(made), None))


def set_option(fault: Fault, loader: Code, name: str, value: str) -> Edit:
    """Where it is given, which may be in a dict that the call unpacks."""
    if not loader.keyword(name) and any(argument.star == "**" for argument in loader.node.args):
        for given in settings.values_of(fault, name):
            if given.parent.is_a(cst.DictElement) or given.given_to == "dict":
                return edits.replace(given, value)
    return edits.set_keyword(loader, name, value)


def loops_over(fault: Fault, loader: Code) -> list[tuple[Code, list[Code]]]:
    """The loops that have read it, each with the variables that take a batch."""
    found = []
    for use in fault.appearances(loader):
        loop = use.within(cst.For)
        if loop and loop.part(loop.node.iter).holds(use):
            target = loop.part(loop.node.target)
            is_numbered = any(call.holds(use) for call in loop.part(loop.node.iter).calls("enumerate"))
            found.append((loop, (target.operands[-1] if is_numbered and target.operands else target).unpacked()))
    return found

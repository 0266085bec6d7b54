"""Finds the literals from which a number in the job comes, so that it is changed where the user would change it."""

from collections.abc import Iterator

import libcst as cst

from ..._core.facts.trials import plain_name
from .code import Code
from .fault import Fault

_MAX_HOPS = 4


def literals_behind(fault: Fault, code: Code, hops: int = _MAX_HOPS) -> list[Code]:
    """The literal values, lists included, that the variables in an expression are given."""
    if code.literal is not None or code.is_a(cst.List, cst.Tuple) or code.text in ("True", "False"):
        return [code]
    if not hops:
        return []
    sources = list(values_of(fault, code.name)) if code.name else code.operands
    return list(dict.fromkeys(found for source in sources for found in literals_behind(fault, source, hops - 1)))


def values_of(fault: Fault, name: str) -> Iterator[Code]:
    """Whatever is assigned to a name, passed under it, or is its default."""
    wanted = plain_name(name)
    for script in fault.scripts():
        for code in script.root.walk():
            node = code.node
            if code.is_a(cst.BaseExpression) and (target := code.assigned_to) and plain_name(target.name) == wanted:
                yield code
            elif code.is_a(cst.Param) and plain_name(code.name) == wanted:
                yield from _passed(fault, code)
            elif code.is_a(cst.Arg) and node.keyword and plain_name(node.keyword.value) == wanted:
                yield from [code.part(node.value)] if code.parent.callee != "DataLoader" else []
            elif code.is_a(cst.DictElement) and code.part(node.key).literal == name:
                yield code.part(node.value)
            elif code.callee in ("add_argument", "option") and (default := code.keyword("default")):
                flags = (each.literal for each in [*code.arguments, code.keyword("dest")] if each)
                if any(isinstance(flag, str) and plain_name(flag) == wanted for flag in flags):
                    yield default


def _passed(fault: Fault, parameter: Code) -> Iterator[Code]:
    if parameter.node.default:
        yield parameter.part(parameter.node.default)
    function = parameter.scope
    names = [name for name in function.parameters if name != "self"]
    owner = function.within(cst.ClassDef) if function.name == "__init__" else function
    if owner and owner.name and parameter.name in names:
        position = names.index(parameter.name)
        yield from (argument for call in fault.calls(owner.name) for argument in call.arguments[position:][:1])


def is_in_command(fault: Fault, code: Code) -> bool:
    """Whether the command line gives a setting that an expression reads, so that no edit of a default would count."""
    flags = {plain_name(word.partition("=")[0]) for word in fault.job_arguments if word.startswith("-") or "=" in word}
    return any(plain_name(part.name) in flags for part in code.find(cst.Name, cst.Subscript))

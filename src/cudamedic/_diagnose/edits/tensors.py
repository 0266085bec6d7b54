"""Edits that call a method on tensors, wherever they are kept."""

from collections.abc import Iterable

import libcst as cst

from ..._core.wording import some
from . import edits
from .code import Code
from .edits import Edit
from .fault import Fault

_EACH = {
    "": "{}.CALL",
    "list": "[t.CALL for t in {}]",
    "tuple": "tuple(t.CALL for t in {})",
    "dict": "{k: v.CALL for k, v in {}.items()}",
}
# Those that take both `device=` and `dtype=`.
_FACTORIES = {
    *("zeros", "ones", "empty", "full", "eye", "arange", "linspace", "logspace", "tensor", "as_tensor", "rand"),
    *("randn", "randint", "randperm", "tril_indices", "triu_indices", "hann_window", "hamming_window"),
    *("zeros_like", "ones_like", "empty_like", "full_like", "rand_like", "randn_like"),
}


def is_factory(code: Code) -> bool:
    package = code.receiver
    return code.callee in _FACTORIES and package is not None and package.text == code.script.imports.get("torch")


def is_made_in_loader(code: Code) -> bool:
    """Such code may run in a worker."""
    return code.function_name in ("__getitem__", "__iter__") or "collate" in code.function_name.lower()


def names(codes: Iterable[Code]) -> str:
    """For a description: their variables where they have any, and else their text."""
    texts = (" ".join((code.assigned_to or code).text.split()) for code in codes)
    return some(list(dict.fromkeys(f"`{text if len(text) <= 40 else text[:37] + '...'}`" for text in texts)))


def here(code: Code, call: str) -> Edit:
    """On what an expression gives: a tensor, or each tensor of a container."""
    if not code.value.container:
        return edits.call_on(code, call)
    return edits.replace(code, _EACH[code.value.container].replace("CALL", call))


def reassignment(variable: str, container: str, call: str) -> str:
    return f"{variable} = {_EACH[container].replace('CALL', call).replace('{}', variable)}"


def from_here_on(code: Code, call: str) -> Edit:
    """Calls the method so that a variable that is read again later gets the new value."""
    scope = code.scope
    is_own = code.is_a(cst.Name) and any(each.scope == scope for each in code.bindings(code.name))
    if not is_own or code.within(cst.BaseComp, cst.Lambda):
        return here(code, call)
    block = next(iter(code.loops), scope)
    later = [each for each in block.find(cst.Name) if each.name == code.name and each.line >= code.line]
    is_reassigned = any(binding.statement == code.statement for binding in code.bindings(code.name))
    is_changed = any(each.method_call and each.method_call.callee.endswith("_") for each in later)
    items = [each.parent for each in later if each.parent.is_a(cst.Subscript)]
    is_changed = is_changed or any(item.parent.is_a(cst.AssignTarget, cst.AugAssign) for item in items)
    if is_reassigned or later == [code] or is_changed:  # a change in place must reach the caller's tensor
        return here(code, call)
    return edits.insert_before(code, reassignment(code.name, code.value.container, call))


def dropped_results(fault: Fault, *methods: str) -> list[Code]:
    """Statements such as `x.to(device)` in the failing functions. They leave a tensor as it was."""
    statements = filter(None, map(fault.statement_at, fault.failure.context.stack))
    calls = (call for scope in dict.fromkeys(each.scope for each in statements) for call in scope.calls(*methods))
    return [
        call
        for call in dict.fromkeys(calls)
        if call.parent.is_a(cst.Expr) and call.is_tensor and call.receiver and call.receiver.name
        if call.receiver.value.birth != call.value.birth
    ]

import re

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None:
        return None
    context = (*wording.circumstances(failure.context), wording.message(failure))
    if "that requires grad is being used in an in-place operation" in failure.message:
        fixes: tuple[Fix, ...] = (
            Fix("if this updates or initialises a weight, hide it from autograd", "with torch.no_grad():"),
            Fix("if it is part of the computation, write to a copy", ".clone()"),
        )
        return Finding(CAUSE.id, "a trained tensor is changed in place", failure.place, None, context, fixes)
    if "is a view and" in failure.message and "modified inplace" in failure.message:
        fix = Fix("write the operation out of place, as `x = x + y`, or `.clone()` the view first")
        return Finding(
            CAUSE.id, "a view that autograd tracks is changed in place", failure.place, None, context, (fix,)
        )
    if "modified by an inplace operation" not in failure.message:
        return None
    change = failure.backward.change if failure.backward else None
    origin = change.place if change else None
    where = wording.at_if_known(origin)
    advice = ["`retain_graph=True`, or an older torch: the first changes nothing, and the second gives wrong gradients"]
    if change and change.how == "optimizer":
        weight = f"`{change.holder.module.name}.{change.holder.attribute}`" if change.holder else "a weight"
        headline = f"the optimizer's step{where} changes {weight}, and this backward pass still needs its old value"
        fixes = (
            Fix(
                "compute this loss after that step, with a fresh forward pass; detach anything carried over from before"
            ),
            Fix("or call every `backward()` before any `step()`", None, True),
        )
        advice.append("`inplace=False` on activations: they play no part here")
    else:
        result = f"the result of `{change.maker}`" if change and change.maker else ""
        what = f"{result or 'a tensor'} ({wording.shape(change.shape)})" if change else "a tensor"
        headline = f"{f'`{change.how}`' if change and change.how else 'something'}{where} overwrites {what}"
        headline += ", which the backward pass needs"
        fixes = (_out_of_place(origin.source if origin else "", change.how if change else ""),)
    return Finding(CAUSE.id, headline, failure.place, origin, context, fixes, wrong_advice=tuple(advice))


def _out_of_place(source: str, operator: str) -> Fix:
    if augmented := re.fullmatch(r"([\w.]+) *([-+*/])= *([^#]+).*", source):
        name, symbol, value = augmented.groups()
        value = value.strip() if re.fullmatch(r"[\w.]+", value.strip()) else f"({value.strip()})"
        return Fix("make a new tensor instead", f"{name} = {name} {symbol} {value}")
    if re.search(r"\] *[-+*/]?=[^=]", source):
        return Fix(
            "collect the parts in a list and `torch.stack` them, use `torch.where`, or `.clone()` before writing"
        )
    if operator and f".{operator}(" in source:
        return Fix(f"use `{operator.rstrip('_')}`, without the underscore, and assign its result")
    return Fix("use the out-of-place form there, or give it a `.clone()`", "inplace=False")

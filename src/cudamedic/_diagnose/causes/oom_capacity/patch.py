"""Lowers the batch size to the largest that `fit` finds room for."""

from collections.abc import Iterator

from ...edits import Candidate, Code, Fault, edits, settings


def candidates(fault: Fault) -> Iterator[Candidate]:
    curve = fault.fit_batch_size() if fault.finding.severity == "error" else None
    if curve is None or not curve.largest or not curve.written or curve.largest >= curve.written:
        return
    if not curve.places:
        fault.obstacles[curve.name] = f"{curve.source} is in your command and in no file: {curve.largest} fits"
        return
    expressions = [code for place in curve.places for code in fault.expressions_at(place)]
    sizes = list(filter(None, map(_batch_size, expressions)))
    flag = curve.source.split("`")[1] if curve.source.startswith("the flag") else ""
    sources = list(settings.values_of(fault, flag)) if flag else sizes or expressions
    behind = (found for code in sources for found in settings.literals_behind(fault, code))
    literals = {found for found in behind if found.literal == curve.written}
    changes = [edits.replace(code, str(curve.largest)) for code in literals or sizes]
    description = f"lower the batch size from {curve.written:,} to {curve.largest:,}, the largest that fits"
    yield Candidate(description, changes, changes_results=True)


def _batch_size(call: Code) -> Code | None:
    return call.keyword("batch_size") or next(iter(call.arguments[1:] if call.callee == "DataLoader" else ()), None)

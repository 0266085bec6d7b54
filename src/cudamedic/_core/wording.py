"""Phrases that the rules and the reports share."""

import ast
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from .facts import Assertion, Failure, Module, Place, StackContext, Tensor
from .sizes import MIB, format_size
from .source import syntax
from .source.notebook import is_notebook

if TYPE_CHECKING:  # each process of a job loads this module
    from .facts.machine import Gpu
    from .findings import Coverage

_MAX_MESSAGE_CHARACTERS = 300
_MAX_LANDMARK_CHARACTERS = 40
_MAX_HOLDERS = 5
_UNREMARKABLE_BYTES = 256 * MIB


def short_path(file: str) -> str:
    """Relative to the current folder, if it lies within."""
    try:
        relative = os.path.relpath(file)
    except (OSError, ValueError):
        return file
    return file if relative.startswith(os.pardir) else relative


def at(place: Place) -> str:
    if place.cell is None:
        return f"{short_path(place.file)}:{place.line}"
    cell = f"{short_path(place.file)} cell {place.cell}" if is_notebook(place.file) else f"In[{place.cell}]"
    return f"{cell} line {place.shown_line}"


def at_if_known(place: Place | None) -> str:
    """` at train.py:3`, to follow a word; or nothing."""
    return f" at {at(place)}" if place and tells(place) else ""


def tells(place: Place) -> bool:
    """Whether it is worth showing."""
    return not syntax.is_console_script(place.file)


def landmarks(place: Place) -> str:
    """What to look for in Jupyter, where cells show no number. Empty for a place that is not in a notebook."""
    notebook = syntax.notebook(place.file)
    cell = notebook.cell(place.cell) if notebook else None
    if cell is None:
        return ""
    first = next((line.strip() for line in cell.lines if line.strip()), "")
    signs = [
        f"In [{cell.prompt}] as saved" if cell.prompt else "",
        f'under "{clipped(cell.heading, _MAX_LANDMARK_CHARACTERS)}"' if cell.heading else "",
        f"starts with `{clipped(first, _MAX_LANDMARK_CHARACTERS)}`" if first != place.source else "",
    ]
    return ", ".join(filter(None, signs))


def clipped(text: str, limit: int) -> str:
    return text[:limit] + ("..." if len(text) > limit else "")


def duration(seconds: float) -> str:
    unit, length = ("hour", 3600) if seconds >= 7200 else ("minute", 60) if seconds >= 120 else ("second", 1)
    return counted(round(seconds / length), unit)


def time_span(seconds: float) -> str:
    """An estimate, to two figures, such as `340 ms` or `3.1 h`."""
    units = (("days", 86_400, 2), ("h", 3600, 1.5), ("min", 60, 1.5), ("s", 1, 1), ("ms", 0.001, 0))
    unit, length = next((unit, length) for unit, length, fewest in units if seconds >= fewest * length)
    return f"{float(f'{seconds / length:.2g}'):,g} {unit}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def some(names: Sequence[str], limit: int = 4) -> str:
    more = [f"{len(names) - limit:,} more"] if len(names) > limit else []
    return listed([*names[:limit], *more])


def round_count(count: int) -> str:
    """An estimate, to two figures."""
    return f"{int(float(f'{count:.2g}')):,}"


def roughly(size_bytes: int) -> str:
    """An estimate, to three figures."""
    number, unit = format_size(size_bytes).split()
    return f"{float(f'{float(number):.3g}'):g} {unit}"


def how_far(coverage: "Coverage") -> str:
    """Such as `30,000 of 30,000 steps, 60 validations, 12 checkpoints`."""
    steps = coverage.steps
    parts = [
        counted(steps.done, "step") if steps.total is None else f"{steps.done:,} of {counted(steps.total, 'step')}"
    ]
    if steps.jumped:
        parts[0] += f" ({steps.jumped:,} jumped over)"
    counts = (coverage.evaluations, "validation"), (coverage.checkpoints, "checkpoint")
    return ", ".join(parts + [counted(count, noun) for count, noun in counts if count])


def host_parts(parts: Mapping[str, int]) -> str:
    """Those of the host's memory, the largest first."""
    names = {
        "process": "Python and its data",
        "large_tensors": "large CPU tensors",
        "pinned": "pinned memory",
        "loader_workers": "loader workers",
        "shared_memory": "/dev/shm",
    }
    sizes = sorted(parts.items(), key=lambda item: -item[1])
    return ", ".join(f"{names.get(part, part)} {roughly(size)}" for part, size in sizes if size >= 1 << 20)


def shape(sizes: tuple[int, ...]) -> str:
    if len(sizes) < 2:
        return f"a vector of {sizes[0]:,}" if sizes else "a single number"
    return " x ".join(map(str, sizes))


def layer(module: Module) -> str:
    """`` `fc` is Linear(in_features=2048, out_features=2), made at train.py:14 ``"""
    made = f", made at {at(module.made)}" if module.made and tells(module.made) else ""
    return f"`{module.name}` is {module.kind}{f'({module.settings})' if module.settings else ''}{made}"


def name(tensor: Tensor, otherwise: str = "a tensor") -> str:
    """The user's own name for a tensor, if they have one."""
    if tensor.holder:
        return f"`{tensor.holder.module.name}.{tensor.holder.attribute}`"
    return f"`{tensor.variable}`" if tensor.variable else otherwise


def spread(fact: Assertion, noun: str) -> list[str]:
    """How the offending tensor's values lie, unless it has only the one."""
    size = math.prod(fact.values.shape)
    position = ", ".join(map(str, fact.position))
    run = f"are all {fact.value}" if fact.smallest == fact.largest else f"run from {fact.smallest} to {fact.largest}"
    # `watch` sees only the range of a large tensor, and so counts nothing.
    count = f"; {fact.count:,} of {size:,} out of range, the first at position {position}" if fact.count else ""
    return [f"the {noun} {run}{count}"] if size > 1 else []


def other_than(location: Place | None, *origins: Place | None) -> Place | None:
    """The first origin that says more than the failing line, which may be a mere `trainer.train()`."""
    known = list(filter(None, origins))
    return next((origin for origin in known if not location or at(origin) != at(location)), next(iter(known), None))


def first_line(files: Iterable[str], pattern: str) -> Place | None:
    return next(filter(None, (syntax.first_line_with(file, pattern) for file in files)), None)


def with_conditions(place: Place | None) -> list[Place]:
    """A line, and the `if` statements that it lies in."""
    if place is None:
        return []
    blocks = syntax.enclosing(place.file, place.line)
    return [place, *(syntax.place(place.file, block.lineno) for block in blocks if isinstance(block, ast.If))]


def message(failure: Failure) -> str:
    """The exception's first line."""
    first = clipped(next(iter(failure.message.strip().splitlines()), ""), _MAX_MESSAGE_CHARACTERS)
    return f"{failure.kind}: {first}" if first else failure.kind


def circumstances(context: StackContext) -> list[str]:
    """When it happened, and through which of the user's lines."""
    module = f" of `{context.module.name}`" if context.module else ""
    where = {
        "forward": f"in the forward pass{module}",
        "backward": "in the backward pass",
        "optimizer": "in the optimizer's step",
    }.get(context.phase)
    when = f"after {counted(context.steps_done, 'training step')}" if context.steps_done else None
    if when and context.phase in ("backward", "optimizer"):  # the step under way has been counted by then
        when = f"in training step {context.steps_done:,}"
    parts = [where, "in evaluation mode" if context.is_evaluating else None, when]
    lines = [f"it happens {', '.join(filter(None, parts))}"] if any(parts) else []
    callers = list(dict.fromkeys(at(place) for place in context.stack[:-1] if place != context.place and tells(place)))
    return [*lines, f"reached from {' -> '.join(callers[-4:])}"] if callers else lines


def holders(gpu: "Gpu") -> list[str]:
    """Who holds the card's memory, and how much of it no listed process explains."""
    known = gpu.holders or ()
    lines = []
    for holder in known[:_MAX_HOLDERS]:
        who = ", ".join(filter(None, [holder.name, holder.user and f"user {holder.user}"]))
        size = "an unknown amount" if holder.used_bytes is None else format_size(holder.used_bytes)
        lines.append(f"process {holder.pid}{f' ({who})' if who else ''} holds {size}")
    if len(known) > _MAX_HOLDERS:
        lines.append(f"{counted(len(known) - _MAX_HOLDERS, 'more process', 'more processes')} on it")
    rest_bytes = (gpu.held_bytes or 0) - sum(holder.used_bytes or 0 for holder in known)
    if rest_bytes > _UNREMARKABLE_BYTES and all(holder.used_bytes is not None for holder in known):
        lines.append(f"{format_size(rest_bytes)} is held by the driver, or by processes that cannot be seen from here")
    return lines

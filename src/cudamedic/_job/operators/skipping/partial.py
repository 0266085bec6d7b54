"""Keeps the known elements of a tensor that also holds unknown ones, as a prompt does once tokens are added to it.

Such a storage is marked unknown like any other, but its bytes are right: the real value where there is one, and the
placeholder elsewhere. Operators that only move elements keep that up, and kernels' assertions check the bytes.
"""

from torch import Tensor

from .. import compute, host
from ..costs import MIB
from ..intercept import Arguments, Keywords, Operator, tensors_in
from .placeholders import Placeholder, Unknowns

_MAX_BYTES = 32 * MIB


def move(unknowns: Unknowns, operator: Operator, args: Arguments, kwargs: Keywords, result: Tensor) -> bool:
    """Compute an operator with unknown inputs, if some of its result would be known. Returns whether it did."""
    if not operator.entry.moves_elements or operator.out_names or not result.is_cuda or result.nbytes > _MAX_BYTES:
        return False
    positions = tensors_in([operator.argument(name, args, kwargs) for name in ("index", "indices")])
    if unknowns.among(positions) or "reduce" in operator.positions or operator.argument("accumulate", args, kwargs):
        return False
    sources = [x for x in tensors_in(args) if x.numel() and not any(x is position for position in positions)]
    placeholder = _shared_placeholder(unknowns, sources)
    if placeholder is None or not _is_worth_keeping(unknowns, operator, sources, result):
        return False

    def lower(value: object) -> object:
        return host.lower(value) if value is result else unknowns.stand_in(value)

    with host.plain_dispatch():
        compute.store(result, compute.on_cpu(operator, args, kwargs, 0, lower))
    unknowns.mark_in_part(result, placeholder)
    return True


def _shared_placeholder(unknowns: Unknowns, sources: list[Tensor]) -> Placeholder | None:
    """One that no assertion can object to, as a label, an index or a probability."""
    marks = [mark for source in sources if (mark := unknowns.get(source)) is not None]
    if any(mark.span for mark in marks):  # its span says more than a placeholder would
        return None
    is_harmless = all(not isinstance(mark.value, complex) and 0 <= mark.value < 1 for mark in marks)
    return marks[-1] if marks and is_harmless else None


def _is_worth_keeping(unknowns: Unknowns, operator: Operator, sources: list[Tensor], result: Tensor) -> bool:
    if operator.name == "copy" and host.covers_storage(result):
        sources = sources[1:]
    elif any(source is result for source in sources) and not unknowns.has_right_bytes(result):
        return False  # the rest of its storage is stale
    if any(source.nbytes > _MAX_BYTES for source in sources):
        return False
    if any(unknowns.is_known_in_part(source) for source in sources):
        return True
    # Floats decide a fault only as a table with a column of labels. Activations and caches would cost host memory.
    is_table = result.dim() <= 2 and operator.name == "copy" and not result.is_contiguous()
    is_float = result.is_floating_point() or result.is_complex()
    return (is_table or not is_float) and any(unknowns.get(source) is None for source in sources)

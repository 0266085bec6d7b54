"""Finds the expressions whose floats the job uses to their last digit, so that a patch may not round them.

What goes only into a model of a narrower type is rounded anyway, and what is mixed with its results is no more precise
than they are. But a value that is read out, saved, compared or made an integer shows every digit, however close the
rounded one is. What NumPy does with an array is not seen, so it may use every digit, unless it is a dataset's sample.
"""

import traceback
from collections import Counter
from typing import Any

from torch import Tensor
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch.utils.weak import WeakIdKeyDictionary

from ....._core.tracebacks import runs
from .... import private_torch
from ....operators.intercept import tensors_in
from ....operators.skipping.placeholders import Unknowns
from ....probe.tracking.tensor_origins import is_plain
from ..digests import is_numpy, rounding_types
from .call import TorchCall

_READS = {
    *("item", "tolist", "numpy", "__array__", "__float__", "__int__", "__repr__", "__format__"),
    *("unique", "unique_consecutive", "round", "floor", "ceil", "trunc", "frac"),
}
_BLIND_TO_DIGITS = ("isnan", "isinf", "isfinite", "new_", "zeros_like", "ones_like", "full_like", "empty_like")
_MAX_SOURCES = 8  # of one tensor
_MAX_LOOKS = 8  # at one expression


class Precision:
    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        # The latest expressions that each tensor comes from, or None if narrower floats went into it.
        self._sources = WeakIdKeyDictionary()
        self._looks: Counter[int] = Counter()
        self.needed: set[tuple[int, str]] = set()  # an expression, and a type that would lose some of its digits

    def note_expression(self, number: int, value: Any) -> None:
        with private_torch.no_torch_function():
            if _is_float(value) and self._sources.get(value, ()) is not None:
                self._sources[value] = (number,)
        if is_numpy(value) and value.dtype == "float64" and not self._looks[number]:
            self._looks[number] += 1
            if not any(runs(frame, _MapDatasetFetcher.fetch) for frame, _ in traceback.walk_stack(None)):
                self.needed.update((number, dtype) for dtype in ("float16", "float32"))

    def note_call(self, call: TorchCall, result: Any) -> None:
        inputs, outputs = list(filter(_is_float, call.tensors)), call.written or tensors_in([result])
        is_discrete = not all(map(_is_float, outputs)) and not call.name.startswith(_BLIND_TO_DIGITS)
        for tensor in inputs if is_discrete or call.name in _READS else ():
            self.note_read(tensor)
        sources = [self._sources.get(tensor, ()) for tensor in inputs]
        for output in filter(_is_float, outputs if inputs else ()):
            is_mixed = None in sources or any(tensor.itemsize < output.itemsize for tensor in inputs)
            self._sources[output] = None if is_mixed else tuple(dict.fromkeys(sum(sources, ())))[:_MAX_SOURCES]

    def note_read(self, tensor: Tensor) -> None:
        if numbers := [each for each in self._sources.get(tensor) or () if self._looks[each] < _MAX_LOOKS]:
            self._looks.update(numbers)
            self.needed.update(
                (number, dtype) for dtype in rounding_types(tensor, self._unknowns) for number in numbers
            )


def _is_float(value: Any) -> bool:
    return is_plain(value) and value.is_floating_point()

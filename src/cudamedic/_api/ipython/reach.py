"""Adds up the GPU memory that some objects keep alive, autograd's saved tensors included. It runs none of their code.

Blind spots: tensors held only by C++ objects or by a module's globals, and the far end of a very long container.
"""

import contextlib
import functools
import gc
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch

from ..._job.private_torch import no_torch_function

_MAX_OBJECTS = 200_000  # from one set of roots
_MAX_ITEMS = 5_000  # from one container
_KERNELS_OWN = ("IPython", "ipykernel", "traitlets", "zmq", "tornado", "logging")  # they lead to everything else


class Reach:
    """Each block is counted once, for the first roots that reach it."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}  # the objects are kept, since a node's wrapper would pass its id on
        self._blocks: set[int] = set()

    def new_bytes(self, roots: Iterable[object]) -> int:
        waiting, size_bytes = deque(roots), 0
        limit = len(self._seen) + _MAX_OBJECTS
        with no_torch_function():
            while waiting and len(self._seen) < limit:
                value = waiting.popleft()
                if id(value) in self._seen:
                    continue
                self._seen[id(value)] = value
                with contextlib.suppress(RuntimeError):  # a tensor with no storage, or a graph that has been freed
                    waiting.extend(_referents(value))
                    size_bytes += self._block_bytes(value) if issubclass(type(value), torch.Tensor) else 0
        return size_bytes

    def _block_bytes(self, tensor: Any) -> int:
        storage = tensor.untyped_storage() if tensor.is_cuda else None
        if storage is None or storage.data_ptr() in self._blocks:
            return 0
        self._blocks.add(storage.data_ptr())
        return storage.nbytes()


def _referents(value: Any) -> Iterator[object]:
    kind: Any = type(value)
    if issubclass(kind, torch.Tensor):
        yield from (vars(value), value.grad_fn, value.grad if value.is_leaf or value.retains_grad else None)
    elif (saved := _saved_names(kind)) is not None:
        yield from (node for node, _ in value.next_functions)
        yield getattr(value, "variable", None)  # the leaf that it adds gradients to
        for name in saved:
            found = getattr(value, name)
            # Unlike `_saved_*`, this runs no hook, and so recomputes no checkpoint.
            yield from (getattr(each, "data", None) for each in (found if isinstance(found, tuple) else [found]))
    elif kind in (list, tuple, set, deque):
        yield from itertools.islice(value, _MAX_ITEMS)
    elif kind is dict:
        yield from () if "__builtins__" in value else itertools.islice(value.values(), _MAX_ITEMS)
    elif not issubclass(kind, (type, ModuleType, FrameType)) and not str(kind.__module__).startswith(_KERNELS_OWN):
        yield from gc.get_referents(value)[:_MAX_ITEMS]


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: type) -> tuple[str, ...] | None:
    """None unless it is a kind of node in autograd's graph."""
    names = dir(kind)
    return tuple(name for name in names if name.startswith("_raw_saved_")) if "next_functions" in names else None

"""Checkpoints in which unknown values are holes in the file, so that saving a large model costs no time and no disk."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._core.patching import Function, replace
from .. import host
from ..costs import MIB
from .placeholders import ORDINARY, Span, Unknowns, dropped_placeholder

HOLE_BYTES = MIB
_UNKNOWN_RECORD = ".unknown/"
_DROPPED_RECORD = ".dropped/"
_ATTRIBUTE = "_cudamedic_stored_type"


def stored_type(destination: Tensor, source: Any) -> torch.dtype | None:
    """`torch.load` uploads each storage as bare bytes. For such a copy, this is the type that they will be read as."""
    is_bare = isinstance(source, Tensor) and source.is_cpu and source.dtype == destination.dtype == torch.uint8
    if not is_bare or source.dim() != 1 or not (host.covers_storage(source) and host.covers_storage(destination)):
        return None
    return getattr(source.untyped_storage(), _ATTRIBUTE, None)


def thin_torch_archives(unknowns: Unknowns, gpu_keeps: Callable[[int], bool] = lambda _size_bytes: True) -> None:
    """`gpu_keeps` says whether so many bytes of floats would be kept if they were uploaded now."""

    def save_with_holes(save: Function, value: Any, archive: Any, *args: Any, **kwargs: Any) -> None:
        save(value, _Archive(archive, unknowns), *args, **kwargs)

    def load_with_holes(load: Function, archive: Any, map_location: Any, *args: Any, **kwargs: Any) -> Any:
        is_for_gpu = isinstance(map_location, (str, torch.device)) and str(map_location).startswith("cuda")
        return load(_Archive(archive, unknowns, gpu_keeps if is_for_gpu else None), map_location, *args, **kwargs)

    replace(torch.serialization, "_save", save_with_holes)
    replace(torch.serialization, "_load", load_with_holes)


class _Archive:
    """What was unknown when it was saved is unknown again when it is loaded. What is not wanted is not read."""

    def __init__(self, archive: Any, unknowns: Unknowns, is_wanted: Callable[[int], bool] | None = None) -> None:
        self._is_wanted = is_wanted
        self._archive = archive
        self._unknowns = unknowns

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        if isinstance(data, torch.UntypedStorage) and (placeholder := self._unknowns.of_storage(data)) is not None:
            self._archive.write_record(_UNKNOWN_RECORD + name, "1", 1)
            if placeholder.span:
                self._archive.write_record(_DROPPED_RECORD + name, "1", 1)
            if size >= HOLE_BYTES:
                self._archive.write_record_metadata(name, size)
                return
        self._archive.write_record(name, data, size)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        dtype = sys._getframe(1).f_locals.get("dtype")  # torch's `load_tensor` knows it, and does not pass it on
        dtype = dtype if isinstance(dtype, torch.dtype) else torch.uint8
        is_unwanted = dtype.is_floating_point and self._is_wanted is not None and not self._is_wanted(size)
        if not self._archive.has_record(_UNKNOWN_RECORD + name) and not is_unwanted:
            tensor = self._archive.get_storage_from_record(name, size, kind)
            if size >= HOLE_BYTES and dtype != torch.uint8:
                setattr(tensor.untyped_storage(), _ATTRIBUTE, dtype)
            return tensor
        tensor = torch.empty(size, dtype=torch.uint8, device=host.CPU)
        host.zero_lazily(tensor)
        is_dropped = self._archive.has_record(_DROPPED_RECORD + name)
        self._unknowns.mark(tensor, dropped_placeholder(Span(torch.uint8)) if is_dropped else ORDINARY)
        return tensor

"""Saves unknown values as holes in the file. They read back as zeros: this format's reader is out of our reach."""

import functools
import json
import sys
from typing import Any

import torch
from torch import Tensor

from ..._core.patching import Function, replace
from ..extensions import Executor
from ..operators.skipping.checkpoints import HOLE_BYTES
from ..operators.skipping.placeholders import Unknowns

_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.bool: "BOOL",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
}


def install(executor: Executor) -> None:
    if executor.listener.is_rehearsal:
        replace(sys.modules["safetensors.torch"], "save_file", functools.partial(_save_with_holes, executor.unknowns))


def _save_with_holes(
    unknowns: Unknowns, save_file: Function, tensors: Any, filename: Any, metadata: Any = None, **options: Any
) -> None:
    def is_hole(tensor: Tensor) -> bool:
        return tensor.nbytes >= HOLE_BYTES and unknowns.get(tensor) is not None

    values = list(tensors.values()) if isinstance(tensors, dict) else []
    # Whatever the library might refuse, such as tensors that share memory, is left to it.
    is_valid = all(map(_is_ordinary, values)) and len({tensor.data_ptr() for tensor in values}) == len(values)
    if not is_valid or not any(map(is_hole, values)):
        save_file(tensors, filename, metadata, **options)
        return
    ordered = dict(sorted(tensors.items(), key=lambda item: -item[1].element_size()))  # keeps each one aligned
    with open(filename, "wb") as file:
        file.write(_header(ordered, metadata))
        for tensor in ordered.values():
            if is_hole(tensor):
                file.seek(tensor.nbytes, 1)
            else:
                file.write(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
        file.truncate()


def _is_ordinary(tensor: Any) -> bool:
    return torch.is_tensor(tensor) and tensor.dtype in _TYPES and not tensor.is_sparse and tensor.is_contiguous()


def _header(tensors: dict[str, Tensor], metadata: dict[str, str] | None) -> bytes:
    entries: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    start = 0
    for name, tensor in tensors.items():
        span = [start, start + tensor.nbytes]
        entries[name] = {"dtype": _TYPES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": span}
        start = span[1]
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text

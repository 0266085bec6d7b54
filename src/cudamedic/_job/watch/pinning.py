"""Gives a ring the host memory that a GPU can write without the host waiting."""

import contextlib
import ctypes
import mmap
import os
import sys

import torch
from torch import Tensor

from ..._core.facts.index_ring import RING_BYTES

_PORTABLE = 1  # cudaHostRegisterPortable: page-locked for every GPU's context
_MAX_RINGS_ON_BOARD = 128  # a sweep may start thousands of processes


def pinned_ring(ring_path: str, cuda_index: int) -> tuple[mmap.mmap, Tensor]:
    """The same bytes twice. If they lie in `ring_path`, the launcher can read them after the process has aborted."""
    try:
        return _pinned(_in_ring_file(ring_path), cuda_index)
    except (OSError, RuntimeError):
        return _pinned(mmap.mmap(-1, RING_BYTES), cuda_index)


def _in_ring_file(ring_path: str) -> mmap.mmap:
    if sys.platform != "linux":
        raise OSError("only Linux has a ring file")
    with open(ring_path, "r+b") as file:
        os.lockf(file.fileno(), os.F_LOCK, 0)
        offset = os.fstat(file.fileno()).st_size
        if offset >= _MAX_RINGS_ON_BOARD * RING_BYTES:
            raise OSError("the ring file is full")
        os.posix_fallocate(file.fileno(), offset, RING_BYTES)
        return mmap.mmap(file.fileno(), RING_BYTES, offset=offset)


def _pinned(memory: mmap.mmap, cuda_index: int) -> tuple[mmap.mmap, Tensor]:
    tensor = torch.frombuffer(memory, dtype=torch.int64)
    with torch.cuda.device(cuda_index):  # on the current GPU it would open a context there
        if int(torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), RING_BYTES, _PORTABLE)):
            with contextlib.suppress(RuntimeError):  # CUDA keeps the error for the next launch: let that be ours
                torch.ones(1, device="cuda")
            raise RuntimeError("the driver would not lock host memory")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))  # never unmapped, since a copy may be on its way
    return memory, tensor

"""Virtual GPU memory as the CPU sees it. It is host address space, so a CPU tensor can lie over a GPU tensor."""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import private_torch

CPU = torch.device("cpu")

# One storage spans the whole address space, which makes a view of any tensor a single `as_strided`. It also spares the
# GPU storage a Python object: autograd would count that as a second owner, and stop adding gradients in place.
_FIRST_ADDRESS = mmap.PAGESIZE
_EVERYTHING = private_torch.storage_at(_FIRST_ADDRESS, CPU, 1 << 60)
_typed: dict[torch.dtype, Tensor] = {}

_Key = torch._C.DispatchKey
_INCLUDED = torch._C.DispatchKeySet(_Key.BackendSelect)
_NO_AUTOCAST = torch._C.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastCUDA)
_NO_AUTOGRAD = _NO_AUTOCAST.add(_Key.AutogradFunctionality).add(_Key.AutogradOther).add(_Key.ADInplaceOrView)
_NO_AUTOGRAD = _NO_AUTOGRAD.add(_Key.AutogradNestedTensor)  # `coalesce` insists on it

_FEW = 256
_INTEGERS = ctypes.c_int64 * _FEW
_HUGE_PAGE_BYTES = 2 << 20
if sys.platform == "linux":
    _libc = ctypes.CDLL(None)
    _libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    _libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]

# Hears the first and the end address of what is about to be viewed, while there are fills to be made: see fills.py.
before_access: Callable[[int, int], None] | None = None


def view(tensor: Tensor) -> Tensor:
    """A CPU tensor over the same bytes. It does not keep them alive, and must never be resized."""
    dtype = tensor.dtype
    address = tensor.data_ptr()
    if not address:
        return torch.empty(tensor.shape, dtype=dtype, device=CPU)
    if (prepare := before_access) is not None:
        prepare(*extent(tensor))
    everything = _typed[dtype] if dtype in _typed else _everything_as(dtype)
    result = everything.as_strided(tensor.shape, tensor.stride(), (address - _FIRST_ADDRESS) // dtype.itemsize)
    if dtype.is_complex and tensor.is_conj():
        result = result._conj()
    return result._neg_view() if tensor.is_neg() else result


def few_integers(tensor: Tensor) -> list[int] | None:
    """Its elements, if they are as few and as plain as a batch's labels. A CPU kernel takes longer to start."""
    count, address = tensor.numel(), tensor.data_ptr()
    if count > _FEW or tensor.dtype is not torch.int64 or not address or not tensor.is_contiguous() or tensor.is_neg():
        return None
    if (prepare := before_access) is not None:
        prepare(address, address + 8 * count)
    return _INTEGERS.from_address(address)[:count]


def at(address: int, size_bytes: int, dtype: torch.dtype) -> Tensor:
    """A CPU vector over these bytes, just as they are."""
    offset = (address - _FIRST_ADDRESS) // dtype.itemsize
    return _everything_as(dtype).as_strided((size_bytes // dtype.itemsize,), (1,), offset)


def _everything_as(dtype: torch.dtype) -> Tensor:
    if dtype not in _typed:
        with torch.inference_mode(False):
            _typed[dtype] = torch.empty(0, dtype=dtype, device=CPU).set_(_EVERYTHING)
    return _typed[dtype]


def extent(tensor: Tensor) -> tuple[int, int]:
    """The address of the tensor's first byte, and the one after its last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():  # as one with no elements is
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize


def absent_bytes(tensor: Tensor) -> int:
    """How much more RAM the host would hold if all of the tensor were written."""
    start, end = extent(tensor)
    start -= start % mmap.PAGESIZE
    pages = ctypes.create_string_buffer(-((start - end) // mmap.PAGESIZE))
    if _libc.mincore(start, end - start, pages):
        return tensor.nbytes
    return min(pages.raw.count(0) * mmap.PAGESIZE, tensor.nbytes)


def lower(value: Any) -> Any:
    """An operator's argument as its CPU kernel takes it."""
    if isinstance(value, Tensor):
        return view(value) if value.is_cuda else value
    return CPU if isinstance(value, torch.device) else value


def plain_dispatch() -> Any:
    """A context in which CPU operators run bare, whatever autocast or transform the job has switched on."""
    return torch._C._ForceDispatchKeyGuard(_INCLUDED, _NO_AUTOGRAD)


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Bring autograd back below a kernel, for a CPU kernel that differentiates its own forward pass."""
    with (
        torch._C._ForceDispatchKeyGuard(_INCLUDED.add(_Key.ADInplaceOrView), _NO_AUTOCAST),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),  # hides the job's own hooks
    ):
        yield


def covers_storage(tensor: Tensor) -> bool:
    """Whether writing all of `tensor` leaves nothing of what its storage held."""
    return tensor.nbytes >= tensor.untyped_storage().nbytes()


def expect_writing(tensor: Tensor) -> None:
    """Let the kernel back a large GPU tensor with huge pages, since page faults are most of the cost of filling it.

    The driver forbids them elsewhere: with them, writing one number would cost the host 2 MiB.
    """
    if sys.platform == "linux" and tensor.nbytes >= 2 * _HUGE_PAGE_BYTES and tensor.is_cuda and tensor.is_contiguous():
        expect_writing_at(tensor.data_ptr(), tensor.nbytes)


def expect_writing_at(address: int, size_bytes: int) -> None:
    if sys.platform == "linux":
        _libc.madvise(address - address % mmap.PAGESIZE, size_bytes, mmap.MADV_HUGEPAGE)


def can_zero_lazily(tensor: Tensor) -> bool:
    """Whether torch allocated all of this CPU tensor for itself. A mapped file, say, must really be written."""
    return covers_storage(tensor) and tensor.untyped_storage().resizable() and not tensor.is_shared()


def zero_lazily(tensor: Tensor) -> None:
    """Make a tensor that covers its storage read as zeros, while its pages stay out of RAM."""
    if sys.platform != "linux":
        # Only Linux can be told to. A large block comes zeroed from the system, and the caller marks it unknown.
        return
    start = tensor.data_ptr()
    end = start + tensor.nbytes
    first_page = min(-(-start // mmap.PAGESIZE) * mmap.PAGESIZE, end)
    last_page = max(end // mmap.PAGESIZE * mmap.PAGESIZE, first_page)
    ctypes.memset(start, 0, first_page - start)
    ctypes.memset(last_page, 0, end - last_page)
    if _libc.madvise(first_page, last_page - first_page, mmap.MADV_DONTNEED):
        ctypes.memset(first_page, 0, last_page - first_page)


def trim_heap() -> None:
    """Give the system back the pages of freed CPU tensors, which glibc keeps."""
    if sys.platform == "linux" and hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)

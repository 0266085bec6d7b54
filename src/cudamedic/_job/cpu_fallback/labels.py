"""Which GPU each CPU storage is said to be on.

Blind spot: a sparse or nested tensor has no storage of its own, so it always says that it is on the CPU.
"""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core.patching import assign
from .. import private_torch
from ..operators.skipping.placeholders import Placeholder, Unknowns
from ..private_torch import storage_id

HOST = -1  # as `Tensor.get_device` has it

_gpus: dict[int, int] = {}  # by the storage's address
_watches: dict[int, Any] = {}


class Held:
    """The labelled storages that are alive. It says nothing of what a GPU's allocator would hold."""

    now_bytes = 0
    peak_bytes = 0


class _PerThread(threading.local):
    current_gpu = 0
    destination: int | None = None  # of the tensors now being made, if the job has named one


thread = _PerThread()


def gpu_of(tensor: Tensor) -> int:
    try:
        return _gpus.get(storage_id(tensor), HOST)
    except RuntimeError:
        return HOST


def gpu_of_storage(storage: torch.UntypedStorage) -> int:
    return _gpus.get(storage._cdata, HOST)


def label(storage: torch.UntypedStorage, gpu: int) -> None:
    address = storage._cdata
    if address not in _gpus:
        size_bytes = storage.nbytes()
        Held.now_bytes += size_bytes
        Held.peak_bytes = max(Held.peak_bytes, Held.now_bytes)

        def forget(_watch: Any, gpus: Any = _gpus, watches: Any = _watches, held: Any = Held) -> None:
            del gpus[address], watches[address]  # the defaults outlive this module's globals at exit
            held.now_bytes -= size_bytes

        _watches[address] = weakref.ref(storage, forget)
    _gpus[address] = gpu


def gpu_named(device: Any) -> int | None:
    """The GPU that a `device` argument names, or HOST; None for any other device, such as `meta`, or for none."""
    if type(device) is int:
        return device if device >= 0 else None
    if not isinstance(device, (str, torch.device)):
        return None
    device = torch.device(device)
    if device.type in ("cuda", "mps"):  # on a Mac, `torch.device(0)` is the second
        return thread.current_gpu if device.index is None else device.index
    return HOST if device.type == "cpu" else None


@contextlib.contextmanager
def making_on(gpu: int) -> Iterator[None]:
    outer, thread.destination = thread.destination, gpu
    try:
        yield
    finally:
        thread.destination = outer


def install() -> None:
    base: Any = private_torch.bindings.TensorBase
    real_device, real_is_cpu = base.device.__get__, base.is_cpu.__get__

    def device(tensor: Tensor) -> torch.device:
        gpu = gpu_of(tensor)
        return real_device(tensor) if gpu == HOST else torch.device("cuda", gpu)

    answers = {
        "device": property(device),
        "is_cuda": property(lambda tensor: gpu_of(tensor) != HOST),
        "is_cpu": property(lambda tensor: gpu_of(tensor) == HOST and real_is_cpu(tensor)),
        "get_device": gpu_of,
    }
    for name, answer in answers.items():
        assign(Tensor, name, answer)


class LabelledUnknowns(Unknowns):
    """`torch.save` gets a labelled storage itself, where it would get a copy of a GPU's."""

    def of_storage(self, on_cpu: torch.UntypedStorage) -> Placeholder | None:  # type: ignore[override]
        is_labelled = gpu_of_storage(on_cpu) != HOST
        return self.of_gpu_storage(on_cpu._cdata) if is_labelled else super().of_storage(on_cpu)

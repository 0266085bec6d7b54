"""Measures what this process, and its loaders' workers, would hold of the host's memory in a real run.

That is what the kernel counts here, less the virtual GPUs' values, plus the CPU tensors that were skipped. Mapped files
are left out, since they give way. Blind spots: a peak between two samples, and children that are no loader's workers.
"""

import ctypes
import dataclasses
import os
import threading
import time
import weakref
from typing import Any

import torch
from torch import Tensor

from ...._core import sampled_ranks
from ...._core.facts.host_use import HostSample, HostUse
from ...._core.hardware import host_memory
from ...._core.patching import Function, after
from ...._core.paths import VIRTUAL_GPU
from ...._core.sizes import MIB
from ...._core.source import syntax
from ...operators import host
from ...operators.intercept import tensors_in
from ...virtual_gpu.driver import VirtualDriver
from .. import events, threads
from ..work_meter import Meter

RELAYS_ERRORS = True  # see _core/patching.py

_SHORTEST_PAUSE_SECONDS = 0.25
_PAUSE_PER_COST = 50  # so sampling takes a fiftieth of the time at most
_NOTABLE_BYTES = 32 * MIB
_NOTABLE_SHARE = 0.02
_MAX_SAMPLES = 32
_BATCHES_BETWEEN_SIZINGS = 64
_PROBE_BYTES = 200 * MIB  # more than the probe's modules and records take


class _MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 8), ("free_bytes", ctypes.c_size_t), ("after", ctypes.c_size_t))


class HostMeter:
    def __init__(self, driver: VirtualDriver, meter: Meter) -> None:
        self._driver = driver
        self._meter = meter
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._samples: list[HostSample] = []
        self._next_time = 0.0
        self._unsampled_peak_bytes = 0
        self._skipped: dict[int, tuple[weakref.ref[Any], int]] = {}  # storages and their sizes, by `id`
        self._skipped_since_sample = 0  # less what was freed
        self._batch_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # by a loader's iterator

    def install(self) -> None:
        os.register_at_fork(after_in_child=self._start_afresh)
        after(host, "zero_lazily", self._note_skipped)
        events.next_batch.around(self._size_batch)
        self.sample()

    def fact(self) -> HostUse | None:
        """None for a worker, which its parent counts, and for any other fork that has no use for a GPU."""
        if torch.utils.data.get_worker_info() or not (os.getpid() == self._meter.first_pid or self._meter.has_used_gpu):
            return None
        if not _is_in_kernel(spares_this_thread=False):
            self.sample_if_due()
        if not self._samples:
            return None
        is_last_rank = os.environ.get(sampled_ranks.VARIABLE) == sampled_ranks.LAST
        first_collective = self._meter.first_collective_time
        return HostUse(tuple(self._samples), time.time(), self._unsampled_peak_bytes, first_collective, is_last_rank)

    def _note_skipped(self, tensor: Tensor) -> None:
        if not tensor.is_cpu or self._driver.is_pinned(tensor.data_ptr()):
            return
        if id(storage := tensor.untyped_storage()) not in self._skipped:
            self._skipped[id(storage)] = weakref.ref(storage), storage.nbytes()
            self._skipped_since_sample += storage.nbytes()
            weakref.finalize(storage, self._release, id(storage)).atexit = False

    def _release(self, key: int) -> None:
        """Skipped weights come and go faster than the samples, so their peak is taken just before it passes."""
        if key not in self._skipped:  # it was made before a fork
            return
        if self._samples:
            peak_bytes = max(sample.total_bytes for sample in self._samples)
            if _is_notable(self._samples[-1].total_bytes + self._skipped_since_sample - peak_bytes, peak_bytes):
                self.sample(is_between_kernels=False)
        self._skipped_since_sample -= self._skipped.pop(key)[1]

    def _absent_bytes(self, reference: "weakref.ref[Any]", size_bytes: int) -> int:
        """The job may have written a skipped tensor since, or shrunk it."""
        storage = reference()
        return size_bytes if storage is None else self._driver.absent_bytes(storage.data_ptr(), storage.nbytes())

    def _size_batch(self, next_batch: Function, iterator: Any) -> Any:
        batch = next_batch(iterator)
        if getattr(iterator, "_workers", None) and iterator._num_yielded % _BATCHES_BETWEEN_SIZINGS == 1:
            tensors = tensors_in(batch.values() if hasattr(batch, "values") and hasattr(batch, "keys") else [batch])
            shared = (each for each in tensors if each.is_cpu and each.layout == torch.strided and each.is_shared())
            is_new = iterator not in self._batch_bytes
            self._batch_bytes[iterator] = sum(tensor.nbytes for tensor in shared)
            if is_new and len(self._samples) < _MAX_SAMPLES and self._batch_bytes[iterator] > _NOTABLE_BYTES:
                self._next_time = 0.0
            self.sample_if_due()
        return batch

    def sample_if_due(self) -> None:
        if time.monotonic() >= self._next_time:
            self.sample()

    def sample(self, *, is_between_kernels: bool = True) -> None:
        """The temporaries of a kernel on the CPU are ours, so what is resident counts only while none runs."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            started, operators = time.monotonic(), self._meter.operators
            sample = self._measure()
            is_disturbed = operators != self._meter.operators or _is_in_kernel(spares_this_thread=is_between_kernels)
            if self._samples and is_disturbed:
                last = self._samples[-1]
                sample = dataclasses.replace(last, time=sample.time, skipped_bytes=sample.skipped_bytes)
            self._keep(sample)
            now = time.monotonic()
            self._next_time = now + max(_SHORTEST_PAUSE_SECONDS, (now - started) * _PAUSE_PER_COST)
        finally:
            self._lock.release()

    def _measure(self) -> HostSample:
        pid = os.getpid()
        resident = host_memory.resident(pid)
        if not self._meter.has_used_gpu:
            self._unsampled_peak_bytes = resident.peak_bytes if pid == self._meter.first_pid else 0
        virtual_bytes, pinned_bytes = self._driver.host_usage()
        # A fork shares the rest with its parent, which counts it.
        own_bytes = resident.anonymous_bytes if pid == self._meter.first_pid else host_memory.private_to(pid)
        self._skipped_since_sample = 0
        skipped_bytes = sum(self._absent_bytes(*entry) for entry in list(self._skipped.values()))
        workers, queued_bytes, building_bytes = self._loaders()
        worker_bytes = sum(map(host_memory.private_to, workers))
        shared_bytes = max(resident.shared_bytes, queued_bytes)
        unsure_bytes = _PROBE_BYTES + shared_bytes - max(resident.shared_bytes, building_bytes)
        if len(workers) == 1:  # it alone keeps the old pages of what has changed on the virtual GPUs since the fork
            unsure_bytes += min(worker_bytes, virtual_bytes)
        # What our kernels have freed stays with malloc, and cannot be told from what the job has freed.
        least_bytes = min(self._samples[0].own_bytes, own_bytes) if self._samples else 0
        in_use_bytes = max(own_bytes - virtual_bytes - _free_in_malloc(), least_bytes)
        return HostSample(
            time.time(),
            in_use_bytes,
            skipped_bytes,
            pinned_bytes,
            worker_bytes,
            shared_bytes,
            unsure_bytes,
            max(own_bytes - virtual_bytes - in_use_bytes, 0),
            len(workers),
            syntax.place_at(threads.users_line(threads.main_stack())),
        )

    def _loaders(self) -> tuple[list[int], int, int]:
        """The workers; the bytes of their batches once the queues are full; and of those that they make at one time."""
        pids: list[int] = []
        queued_bytes = building_bytes = 0
        for reference in self._batch_bytes.keyrefs():
            if (iterator := reference()) is None or iterator._shutdown:
                continue
            workers, batch_bytes = len(iterator._workers), self._batch_bytes.get(iterator, 0)
            asked = iterator._send_idx  # a short pass never fills the queue
            pids += [worker.pid for worker in iterator._workers]
            queued_bytes += batch_bytes * min(workers * iterator._prefetch_factor + 1, asked)
            building_bytes += batch_bytes * min(workers, asked)
        return pids, queued_bytes, building_bytes

    def _keep(self, sample: HostSample) -> None:
        samples = self._samples
        if samples and not _is_notable(abs(sample.total_bytes - samples[-1].total_bytes), sample.total_bytes):
            return
        samples.append(sample)
        if len(samples) > _MAX_SAMPLES:  # a rise can go, since the sample before it then only says too little
            rises = [
                (samples[at].total_bytes - samples[at - 1].total_bytes, at)
                for at in range(1, len(samples) - 1)
                if samples[at] is not max(samples, key=lambda each: each.total_bytes)
            ]
            del samples[min(rises, key=lambda rise: (rise[0] < 0, abs(rise[0])))[1]]


def _is_notable(change_bytes: int, size_bytes: int) -> bool:
    return change_bytes > max(_NOTABLE_BYTES, size_bytes * _NOTABLE_SHARE)


def _is_in_kernel(*, spares_this_thread: bool) -> bool:
    files = {code.co_filename for stack in threads.stacks(but_this=spares_this_thread) for code, _ in stack}
    return VIRTUAL_GPU in map(os.path.dirname, files)


def _free_in_malloc() -> int:
    mallinfo2 = getattr(ctypes.PyDLL(None), "mallinfo2", None)  # since glibc 2.33
    if mallinfo2 is None:
        return 0
    mallinfo2.restype = _MallocInfo
    return int(mallinfo2().free_bytes)

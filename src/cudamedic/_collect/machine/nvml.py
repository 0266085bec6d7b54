"""The one adapter to NVML, the library behind nvidia-smi. It sees every GPU, whatever CUDA_VISIBLE_DEVICES says.

Any one query may be unsupported, so each fails alone and leaves its field unknown. MIG instances are not listed.
"""

import threading
from collections.abc import Callable
from typing import Any

from ..._core.facts.machine import ComputeMode, Driver, DriverState, Gpu, GpuProcess
from ..._core.hardware.releases import cuda_of_driver, decode_cuda

_TIME_LIMIT_SECONDS = 30
_STATES: dict[int, DriverState] = {9: "not loaded", 12: "no library", 18: "mismatch"}  # by nvmlReturn_t
_MODES: dict[int, ComputeMode] = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_LARGEST_PID = 1 << 31


def read_driver(time_limit_seconds: float = _TIME_LIMIT_SECONDS) -> Driver:
    """A sick GPU can block NVML for ever, so it is asked from a thread that can be left behind."""
    import pynvml

    answers: list[Driver] = []
    thread = threading.Thread(target=lambda: answers.append(_read(pynvml)), daemon=True)
    thread.start()
    thread.join(time_limit_seconds)
    return answers[0] if answers else Driver("hung", "it gave no answer")


def _read(nvml: Any) -> Driver:
    try:
        nvml.nvmlInit()
        gpus = tuple(_gpu(nvml, index) for index in range(nvml.nvmlDeviceGetCount()))
        version = _text(_ask(nvml.nvmlSystemGetDriverVersion))
        number = _ask(nvml.nvmlSystemGetCudaDriverVersion)
        return Driver("working", None, version, decode_cuda(number) if number else cuda_of_driver(version or ""), gpus)
    except nvml.NVMLError as error:
        return Driver(_STATES.get(error.value, "failed"), _words(error))
    finally:
        _ask(nvml.nvmlShutdown)


def _gpu(nvml: Any, index: int) -> Gpu:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
    except nvml.NVMLError as error:
        return Gpu(index, error=_words(error))
    # An old driver lacks version 2, and counts its own reserve as used.
    memory = _ask(lambda: nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2))
    memory = memory or _ask(nvml.nvmlDeviceGetMemoryInfo, handle)
    total_bytes = memory.total if memory and memory.total else None
    capability = _ask(nvml.nvmlDeviceGetCudaComputeCapability, handle)
    mig_modes = _ask(nvml.nvmlDeviceGetMigMode, handle)
    return Gpu(
        index,
        _text(_ask(nvml.nvmlDeviceGetName, handle)),
        uuid=_text(_ask(nvml.nvmlDeviceGetUUID, handle)),
        capability=tuple(capability) if capability else None,
        total_bytes=total_bytes,
        capacity_bytes=total_bytes - getattr(memory, "reserved", 0) if total_bytes else None,
        free_bytes=memory.free if total_bytes else None,
        compute_mode=_MODES.get(_ask(nvml.nvmlDeviceGetComputeMode, handle)),
        has_mig=bool(mig_modes and mig_modes[0]),
        holders=_holders(nvml, handle, total_bytes),
    )


def _holders(nvml: Any, handle: object, total_bytes: int | None) -> tuple[GpuProcess, ...] | None:
    """The largest first. Driver 535.54 garbles these lists (NVIDIA/go-nvml#75), so impossible figures are dropped."""
    graphics, compute = (_processes(nvml, handle, kind) for kind in ("Graphics", "Compute"))
    if compute is None:
        return None
    holders = {}
    for process in [*(graphics or []), *compute]:
        used_bytes = process.usedGpuMemory  # None under Windows' WDDM
        if used_bytes and total_bytes and used_bytes > total_bytes:
            used_bytes = None
        if 0 < process.pid < _LARGEST_PID:
            holders[process.pid] = GpuProcess(process.pid, used_bytes, process in compute)
    return tuple(sorted(holders.values(), key=lambda holder: -(holder.used_bytes or 0)))


def _processes(nvml: Any, handle: object, kind: str) -> list[Any] | None:
    """An old driver lacks the newest symbol, and old bindings lack the versioned names."""
    for suffix in ("_v3", "_v2", ""):
        query = getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses{suffix}", None)
        if query and (processes := _ask(query, handle)) is not None:
            return processes
    return None


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except Exception:  # besides NVMLError, the bindings raise their own mismatch error, and fail to decode names
        return None


def _text(value: str | bytes | None) -> str | None:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _words(error: Any) -> str:
    return _text(_ask(str, error)) or f"error {error.value}"

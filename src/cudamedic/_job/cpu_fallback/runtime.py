"""Answers for `torch.cuda` and `torch.accelerator`: the GPUs that `--gpu` names, with nothing behind them.

An index past the last GPU is taken as any other, since placement is not checked. What is left out here, such as CUDA
graphs, raises torch's own error, and the rehearsal is then inconclusive.
"""

import collections
import contextlib
import os
import sys
import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ..._core.facts.settings import PretendedGpu
from ..._core.patching import assign, replace
from .labels import HOST, Held, gpu_named, thread

_Generator = torch.Generator
_DO_NOTHING = (
    *("init", "synchronize", "empty_cache", "ipc_collect", "set_stream", "set_sync_debug_mode"),
    *("set_per_process_memory_fraction", "reset_accumulated_memory_stats"),
)
_GIVE_ZERO = ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate")
_RESET_PEAK = ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached")


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    return None


def _index(device: Any) -> int:
    gpu = gpu_named(getattr(device, "idx", device))
    return thread.current_gpu if gpu is None or gpu == HOST else gpu


def _choose(device: Any) -> int:
    """Returns the GPU that was current before."""
    before, thread.current_gpu = thread.current_gpu, _index(device)
    return before


class Event:
    """It goes by the host's clock."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._time = 0.0

    wait = synchronize = _nothing

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        return 1000 * (end_event._time - self._time)


class Stream(contextlib.nullcontext):  # type: ignore[type-arg]
    cuda_stream = stream_id = priority = 0

    def __init__(self, device: Any = None, *_args: Any, **_kwargs: Any) -> None:
        super().__init__(self)
        self.device_index = _index(device)
        self.device = torch.device("cuda", self.device_index)

    wait_stream = wait_event = synchronize = _nothing

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _Generator)


class Generator(_Generator, metaclass=_AnyGenerator):
    """A CPU generator, which says that it is on the GPU that it was made for."""

    device: Any = None

    def __new__(cls, device: Any = "cpu") -> Any:
        if gpu_named(device) in (None, HOST):
            return _Generator(device)
        generator = _Generator.__new__(cls)
        generator.device = torch.device("cuda", device) if type(device) is int else torch.device(device)
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass


class Runtime:
    def __init__(self, gpus: Sequence[PretendedGpu]) -> None:
        self._gpus = gpus
        # Random numbers come from the CPU's generator. This one only keeps what the job seeds, saves and restores.
        self._generator = _Generator()

    def visible(self) -> list[int]:
        """The machine's index of each CUDA index. As in CUDA, the mask ends at its first bad entry."""
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        if mask is None or mask.startswith("GPU-"):
            return list(range(len(self._gpus)))
        found = []
        for entry in map(str.strip, mask.split(",")):
            if not entry.isdecimal() or int(entry) >= len(self._gpus):
                break
            found.append(int(entry))
        return found

    def _card(self, device: Any) -> PretendedGpu:
        visible = self.visible() or [0]
        return self._gpus[visible[min(_index(device), len(visible) - 1)]]

    def _properties(self, device: Any = None) -> Any:
        card = self._card(device)
        major, minor = card.capability
        return SimpleNamespace(
            name=card.name,
            major=major,
            minor=minor,
            total_memory=card.capacity_bytes,
            multi_processor_count=card.multiprocessors,
            warp_size=32,
        )

    def _free_and_total(self, device: Any = None) -> tuple[int, int]:
        total_bytes = self._card(device).capacity_bytes
        return max(total_bytes - Held.now_bytes, 0), total_bytes

    def install(self) -> None:
        shared = {
            **dict.fromkeys(_DO_NOTHING, _nothing),
            **dict.fromkeys(_RESET_PEAK, _reset_peak),
            **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda *_, **__: Held.now_bytes),
            **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), lambda *_, **__: Held.peak_bytes),
            **dict.fromkeys(("current_stream", "default_stream"), lambda device=None: Stream(device)),
            "memory_stats": _memory_stats,
            "is_available": lambda: bool(self.visible()),
            "device_count": lambda: len(self.visible()),
        }
        _answer(torch.cuda, {**shared, **self._devices(), **self._randomness()})
        _answer(torch.accelerator, {**shared, **self._accelerator()})
        _answer(torch.cuda.nvtx, dict.fromkeys(("range_push", "range_pop", "mark"), _nothing))
        _answer(torch.cuda.profiler, dict.fromkeys(("start", "stop"), _nothing))
        _answer(torch.backends.mps, {"is_available": lambda: False})  # a job may prefer a Mac's own GPU
        vars(torch.cuda).update(Stream=Stream, Event=Event, default_generators=(self._generator,) * len(self._gpus))
        vars(torch).update(Generator=Generator)

    def _devices(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(_GIVE_ZERO, lambda device=None: 0),
            **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), _choose),
            "set_device": lambda device: _nothing(_choose(device)),
            "current_device": lambda: thread.current_gpu,
            "get_device_properties": self._properties,
            "mem_get_info": self._free_and_total,
            "memory_summary": lambda *_, **__: "cudamedic: this job runs on the CPU, so it has no GPU memory",
            "get_allocator_backend": lambda: "native",
            "can_device_access_peer": lambda *_: True,
            "is_current_stream_capturing": lambda: False,
            "stream": lambda stream: Stream(),
        }

    def _randomness(self) -> dict[str, Any]:
        generator = self._generator
        return {
            **dict.fromkeys(
                ("manual_seed", "manual_seed_all"), lambda seed: _nothing(generator.manual_seed(int(seed)))
            ),
            **dict.fromkeys(("seed", "seed_all", "set_rng_state"), _nothing),  # a real GPU's state has another size
            "initial_seed": generator.initial_seed,
            "get_rng_state": lambda device="cuda": generator.get_state(),
            "get_rng_state_all": lambda: [generator.get_state() for _ in self.visible()],
            "set_rng_state_all": _nothing,
        }

    def _accelerator(self) -> dict[str, Any]:
        def current(check_available: bool = False) -> torch.device | None:
            return torch.device("cuda") if self.visible() or not check_available else None

        return {
            "current_accelerator": current,
            "current_device_index": lambda: thread.current_gpu,
            "set_device_index": lambda device: _nothing(_choose(device)),
            "device_index": lambda index: torch.cuda.device(-1 if index is None else index),
            "get_memory_info": self._free_and_total,
        }


def _reset_peak(*_args: Any, **_kwargs: Any) -> None:
    Held.peak_bytes = Held.now_bytes


def _memory_stats(*_args: Any, **_kwargs: Any) -> dict[str, int]:
    figures = {"current": Held.now_bytes, "peak": Held.peak_bytes}
    kinds = ("allocated", "reserved", "active")
    return collections.defaultdict(int, {f"{kind}_bytes.all.{k}": v for kind in kinds for k, v in figures.items()})


def _answer(module: Any, answers: dict[str, Any]) -> None:
    """Replaces those of these functions that the module has, there and in the module that defines each."""
    for name, answer in answers.items():
        if (original := getattr(module, name, None)) is not None:
            replace(module, name, lambda _original, *args, _answer=answer, **kwargs: _answer(*args, **kwargs))
            home = sys.modules.get(getattr(original, "__module__", ""))
            if getattr(home, name, None) is original:
                assign(home, name, getattr(module, name))

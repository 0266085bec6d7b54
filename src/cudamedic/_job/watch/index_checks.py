"""Keeps the labels and indices of the risky kernels, so that a device-side assertion can be traced to its line.

It makes the host wait for nothing. Blind spots: kernels from Triton, `torch.compile` or an extension, and CUDA graphs.
"""

import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._core.facts import index_ring
from .. import private_torch
from ..operators import assertions, host, registry
from ..operators.assertions import Rule
from ..operators.intercept import Arguments, Interceptor, Keywords, Operator, operators_with_kernels
from ..probe import frames
from ..probe.tracking.tensor_origins import Origins
from ..probe.work_meter import Meter
from .pinning import pinned_ring

_MAX_FRAMES = 6
_EXTREME = 2**62
_MAX_COPIED_VALUES = 1 << 17  # at one time: 1 MiB


class Caught(NamedTuple):
    breach: index_ring.Breach
    module: nn.Module | None  # the innermost one that was running, if it is still alive


class _Ring:
    def __init__(self, ring_path: str, cuda_index: int) -> None:
        self.cuda_index = cuda_index
        self.memory, integers = pinned_ring(ring_path, cuda_index)
        self.cells = {torch.int64: integers, torch.float64: integers.view(torch.float64)}
        self.turns = itertools.count()
        self.modules: list[Callable[[], nn.Module | None] | None] = [None] * index_ring.SLOTS


class _PerThread(threading.local):
    is_in_kernel = False


# By CUDA index. Their memory is never given back, so a probe that is started again takes them over.
_rings: dict[int, _Ring] = {}
_numbers = itertools.count(1)
_lock = threading.Lock()


class Checks:
    def __init__(self, ring_path: str, meter: Meter, origins: Origins, on_limit: Callable[[str], None]) -> None:
        self._ring_path = ring_path
        self._meter = meter
        self._origins = origins
        self._on_limit = on_limit
        self._interceptor = Interceptor()
        self._thread = _PerThread()
        self._is_on = True

    def install(self) -> None:
        if not hasattr(private_torch.bindings, "_dispatch_get_computed_kernel_for_dispatch_key"):
            self._on_limit(f"that needs torch 2.9 or later, and this is {torch.__version__}")
            return
        names = [name for name in operators_with_kernels("CUDA") if registry.entry(name).assertions]
        self._interceptor.replace(names, "CUDA", self._run)

    def remove(self) -> None:
        self._interceptor.remove()

    def _run(self, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        # A backward pass uses the indices of its forward pass again.
        if not self._is_on or self._thread.is_in_kernel or private_torch.is_in_backward():
            return operator.kernel.call_boxed(keys, *args, **kwargs)
        self._thread.is_in_kernel = True
        slots: list[tuple[_Ring, int]] = []
        try:
            self._keep_safely(operator, args, kwargs, slots)
            return operator.kernel.call_boxed(keys, *args, **kwargs)
        except Exception as error:
            for ring, slot in () if "CUDA error" in str(error) else slots:  # torch refused it before any kernel ran
                index_ring.cancel_slot(ring.memory, slot)
            raise
        finally:
            self._thread.is_in_kernel = False

    def _keep_safely(
        self, operator: Operator, args: Arguments, kwargs: Keywords, slots: list[tuple[_Ring, int]]
    ) -> None:
        try:
            with private_torch.no_torch_function(), host.plain_dispatch():
                if not torch.cuda.is_current_stream_capturing():
                    rules = filter(_is_checkable, assertions.rules_for(operator, args, kwargs))
                    slots += (self._keep(operator, rule) for rule in rules)
        except (IndexError, TypeError, torch.cuda.OutOfMemoryError):
            pass  # the kernel will refuse these arguments, or there is no room to look at them
        except Exception as error:
            self._is_on = False  # if the context is dead, what the rings hold must stay there
            if "CUDA error" not in str(error):
                self._on_limit(f"they could not be kept ({type(error).__name__}: {error})")

    def _keep(self, operator: Operator, rule: Rule) -> tuple[_Ring, int]:
        values, subject = rule.values, rule.subject
        ring = self._ring(max(values.get_device(), -1 if subject is None else subject.get_device()))
        stack, module = _whereabouts()
        check = index_ring.Check(
            *(os.getpid(), next(_numbers), rule.kind, operator.name, rule.condition),
            *(rule.low, rule.high, rule.exempt, rule.dimension),
            _layout(values),
            None if subject is None else _layout(subject),
            self._meter.steps,
            stack,
            self._origins.of(values),
        )
        kept = values if check.is_whole else _extremes(values, rule.exempt)
        kept = kept.to(torch.float64 if kept.is_floating_point() else torch.int64)
        slot = next(ring.turns) % index_ring.SLOTS
        index_ring.open_slot(ring.memory, slot, check)
        ring.modules[slot] = None if module is None else weakref.ref(module)
        first = (slot * index_ring.SLOT_BYTES + index_ring.HEADER_BYTES) // 8
        ring.cells[kept.dtype][first : first + kept.numel()].copy_(kept.reshape(-1), non_blocking=True)
        self._meter.operators += 1
        return ring, slot

    def _ring(self, cuda_index: int) -> _Ring:
        if cuda_index not in _rings:
            with _lock:
                _rings[cuda_index] = _rings.get(cuda_index) or _Ring(self._ring_path, cuda_index)
        return _rings[cuda_index]


def first_breach() -> Caught | None:
    """The bad value that has killed a GPU's context, if one has."""
    if private_torch.is_in_bad_fork():
        return None
    found = [(breach, ring) for ring in list(_rings.values()) for breach in index_ring.breaches(ring.memory)]
    breach, ring = min(found, key=lambda pair: pair[0].check.number, default=(None, None))
    if breach is None or ring is None:
        return None
    try:
        torch.cuda.synchronize(ring.cuda_index)
    except RuntimeError:
        module = ring.modules[breach.slot]
        return Caught(breach, module() if module else None)
    for breach, ring in found:  # the kernels have let these pass
        index_ring.cancel_slot(ring.memory, breach.slot)
    return None


def _is_checkable(rule: Rule) -> bool:
    values, subject = rule.values, rule.subject
    is_on_gpu = values.is_cuda or (subject is not None and subject.is_cuda)
    return is_on_gpu and rule.derive is None and values.numel() > 0 and not values.is_complex()


def _extremes(values: Tensor, exempt: int | None) -> Tensor:
    """The job's memory must stay its own, so the values are never written out: `aminmax` would make them contiguous."""
    sizes = [size if stride else 1 for size, stride in zip(values.shape, values.stride(), strict=True)]
    values = values.as_strided(sizes, values.stride())
    if exempt is None:
        return torch.stack([values.amin(), values.amax()])
    least, greatest = zip(*(_extremes_but_for(part, exempt) for part in _parts(values)), strict=True)
    return torch.stack([functools.reduce(torch.minimum, least), functools.reduce(torch.maximum, greatest)])


def _extremes_but_for(values: Tensor, exempt: int) -> tuple[Tensor, Tensor]:
    others = values.to(torch.int64, copy=True)
    is_exempt = others == exempt
    return others.masked_fill_(is_exempt, _EXTREME).amin(), others.masked_fill_(is_exempt, -_EXTREME).amax()


def _parts(values: Tensor) -> Iterator[Tensor]:
    if values.numel() <= _MAX_COPIED_VALUES:
        yield values
    else:
        for half in values.chunk(2, max(range(values.dim()), key=values.size)):
            yield from _parts(half)


def _layout(tensor: Tensor) -> index_ring.Layout:
    return str(tensor.device), str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)


def _whereabouts() -> tuple[list[index_ring.Frame], nn.Module | None]:
    """The user's innermost frames, outermost first, and the innermost module that is running."""
    stack: list[index_ring.Frame] = []
    module = None
    for frame in frames.upwards(sys._getframe(3)):
        code = frame.f_code
        if frames.is_users[code.co_filename]:
            stack.append((code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
        elif module is None and frames.runs_forward(frame):
            module = frames.variables(frame).get("self")
    if not stack and (line := frames.user_line(frames.main_frame())):  # one of DataParallel's threads, in a library
        stack.append((*line, ""))
    return stack[_MAX_FRAMES - 1 :: -1], module

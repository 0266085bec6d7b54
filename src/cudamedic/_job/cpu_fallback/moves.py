"""The calls that put a tensor on a GPU, or take it off: `.to`, `.cuda`, `device=` and the typed constructors.

A move copies, as a real one does, so that aliasing and autograd's leaves come out the same.

Blind spot: TorchScript, `torch.ops` and C++ extensions are not told of the labels, and fail if they are given a GPU.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device
from torch import Tensor

from ..._core.patching import assign, replace
from .. import private_torch
from ..operators.host import CPU
from .labels import HOST, gpu_named, gpu_of, making_on, thread

_LIKE = ("empty_like", "full_like", "ones_like", "rand_like", "randint_like", "randn_like", "zeros_like", "normal")
_NEW = ("new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")
_CONVERSIONS = ("as_tensor", "asarray")  # these return their argument if they can
_TYPED = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")

_to: Any = private_torch.bindings.TensorBase.to


def move(tensor: Tensor, gpu: int, *args: Any, **kwargs: Any) -> Tensor:
    """The other arguments are those that follow the device in `Tensor.to`."""
    kwargs.update(zip(("dtype", "non_blocking", "copy"), args, strict=False))
    kwargs["copy"] = kwargs.get("copy") or gpu_of(tensor) != gpu
    with making_on(gpu):
        return _to(tensor, CPU, **kwargs)


def _is_under_way() -> bool:
    """A `__torch_function__` is handed our wrapper, and calls it again with the device that we have put in."""
    return thread.destination is not None


def install() -> None:
    _take_moves()
    _take_factories()
    _take_typed_constructors()


def _take_moves() -> None:
    def to(original: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        gpu = gpu_named(args[0] if args else kwargs.get("device"))
        if gpu is None or _is_under_way():
            return original(tensor, *args, **kwargs)
        kwargs.pop("device", None)
        return move(tensor, gpu, *args[1:], **kwargs)

    def cuda(_original: Any, tensor: Tensor, /, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        gpu = gpu_named("cuda" if device is None else device)
        if gpu is None or gpu == HOST:
            raise RuntimeError("Invalid device, must be cuda device")
        return move(tensor, gpu, **kwargs)

    def on_host(original: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return original(move(tensor, HOST) if tensor.is_cuda else tensor, *args, **kwargs)

    def parse_to(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`Module.to` reads its arguments with this, which takes a bare number for this build's own accelerator."""
        if args and type(args[0]) is int:
            args = (torch.device("cuda", args[0]), *args[1:])
        if type(kwargs.get("device")) is int:
            kwargs["device"] = torch.device("cuda", kwargs["device"])
        device, *others = original(*args, **kwargs)
        return (args[0].device if args and isinstance(args[0], Tensor) else device), *others

    replace(Tensor, "to", to)
    replace(Tensor, "cuda", cuda)
    for name in ("cpu", "numpy", "tolist"):
        replace(Tensor, name, on_host)
    replace(Tensor, "type_as", lambda _original, tensor, other: tensor.to(other))
    replace(Tensor, "pin_memory", lambda _original, tensor, *_args, **_kwargs: tensor.clone())
    replace(Tensor, "is_pinned", lambda *_args, **_kwargs: False)
    replace(Tensor, "record_stream", lambda *_args: None)
    replace(private_torch.bindings._nn, "_parse_to", parse_to)
    # A lazy module's weights refuse any method that is not listed, and torch names the method by what `Tensor` has now.
    lazy: Any = torch.nn.parameter.UninitializedTensorMixin  # type: ignore[attr-defined]
    assign(lazy, "_allowed_methods", [*lazy._allowed_methods, Tensor.to, Tensor.cpu])


def _take_factories() -> None:
    # Its result is cached, and must hold torch's own functions: `with torch.device("meta")` looks for those.
    follow_default = {function.__name__ for function in torch.utils._device._device_constructors()}
    owners = [(torch, name) for name in (*follow_default, *_LIKE) if hasattr(torch, name)]
    for owner, name in (*owners, (torch.fft, "fftfreq"), (torch.fft, "rfftfreq")):
        default = _no_device if name in _LIKE else _default_device
        replace(owner, name, functools.partial(_convert if name in _CONVERSIONS else _make, default))
        torch.jit._builtins._register_builtin(getattr(owner, name), f"aten::{getattr(owner, name).__name__}")
    for name in _NEW:
        replace(Tensor, name, functools.partial(_make, _own_device))


def _no_device(_args: Any) -> None:
    return None


def _default_device(_args: Any) -> torch.device | None:
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)), None)


def _own_device(args: Any) -> torch.device:
    return args[0].device


def _wanted_gpu(default: Callable[[Any], Any], args: Any, kwargs: Any) -> int | None:
    device = kwargs.get("device")
    return None if _is_under_way() else gpu_named(default(args) if device is None else device)


def _make(default: Callable[[Any], Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu = _wanted_gpu(default, args, kwargs)
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    if gpu is None:
        return original(*args, **kwargs)
    if default is not _own_device or "device" in kwargs:
        kwargs["device"] = CPU
    with making_on(gpu):
        tensor = original(*args, **kwargs)
    if gpu_of(tensor) == gpu:
        return tensor
    # It was filled from Python's own data, out of the dispatcher's sight.
    return move(tensor.detach(), gpu).requires_grad_(tensor.requires_grad)


def _convert(default: Callable[[Any], Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu = _wanted_gpu(default, args, kwargs)
    return original(*args, **kwargs) if gpu is None else move(original(*args, **{**kwargs, "device": CPU}), gpu)


class _Typed(type):
    """The type of `torch.cuda.FloatTensor` and its kin."""

    is_cuda = True
    is_sparse = False
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Tensor:
        return getattr(torch, cls.__name__)(*args, **kwargs).cuda(device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_cuda and value.dtype == cls.dtype


def _take_typed_constructors() -> None:
    on_host = {name: getattr(torch, name) for name in (f"{kind}Tensor" for kind in _TYPED)}
    on_gpu = {
        name: _Typed(name, (), {"dtype": kind.dtype, "__module__": "torch.cuda"}) for name, kind in on_host.items()
    }
    vars(torch.cuda).update(on_gpu)
    by_name = {f"{kind.__module__}.{name}": kind for kinds in (on_host, on_gpu) for name, kind in kinds.items()}

    def named(kind: Any) -> Any:
        return by_name.get(kind, kind) if isinstance(kind, str) else kind

    def type_(original: Any, tensor: Tensor, /, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            return original(tensor).replace("torch.", "torch.cuda.") if tensor.is_cuda else original(tensor)
        kind = named(dtype)
        if isinstance(kind, _Typed):
            return move(tensor, gpu_of(tensor) if tensor.is_cuda else thread.current_gpu, kind.dtype)
        is_leaving = tensor.is_cuda and not isinstance(kind, torch.dtype)
        return original(move(tensor, HOST) if is_leaving else tensor, dtype, *args, **kwargs)

    def set_default(original: Any, kind: Any) -> None:
        is_on_gpu = isinstance(named(kind), _Typed)
        original(on_host[named(kind).__name__] if is_on_gpu else kind)
        torch.set_default_device("cuda" if is_on_gpu else None)

    replace(Tensor, "type", type_)
    replace(torch, "set_default_tensor_type", set_default)

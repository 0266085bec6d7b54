"""Knows torch's random functions and methods, and repeats a call of one on the CPU, with a generator of its own."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._core.patching import Function
from ...operators import host
from ...probe.tracking.tensor_origins import is_plain
from .stand_ins import plain

Arguments = tuple[Any, ...]

_SIZED = "rand", "randn", "randint"
_OF_TENSORS = "normal", "poisson", "bernoulli", "binomial", "_standard_gamma", "_sample_dirichlet"
_PLACEMENT = "device", "layout", "memory_format", "requires_grad", "pin_memory"


def as_sized(function: Function, args: Arguments, kwargs: dict[str, Any]) -> tuple[Function, Arguments, dict[str, Any]]:
    """The call that draws the same as `rand_like` or its kin does. Any other stays as it is."""
    name = getattr(function, "__name__", "").removesuffix("_like")
    if name not in _SIZED or function is not getattr(torch, f"{name}_like") or not args or not is_plain(args[0]):
        return function, args, kwargs
    options = {key: value for key, value in kwargs.items() if key not in _PLACEMENT and value is not None}
    return getattr(torch, name), args[1:], {"size": tuple(args[0].shape), "dtype": args[0].dtype, **options}


def parameters_of(args: Arguments, kwargs: dict[str, Any]) -> list[Tensor]:
    return [each for each in (*args, *kwargs.values()) if issubclass(type(each), Tensor)]


def is_repeatable(function: Function, args: Arguments, kwargs: dict[str, Any]) -> bool:
    """Autograd would mind another number in the place of one that it has saved."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    is_torchs = function is getattr(torch, name, None) and name in (*_SIZED, *_OF_TENSORS)
    is_known = is_torchs or (is_plain(owner) and name.endswith("_") and not owner.requires_grad)  # type: ignore[union-attr]
    are_plain = all(is_plain(each) and not (each.requires_grad or each.is_meta) for each in parameters_of(args, kwargs))
    return is_known and are_plain and "out" not in kwargs


def ahead(function: Function, args: Arguments, kwargs: dict[str, Any]) -> Callable[[int], Tensor]:
    """Gives so many results, along a new first dimension. Use it under `host.plain_dispatch`."""
    generator = torch.Generator()
    if (own := kwargs.get("generator") or torch.default_generator).device.type == "cpu":
        generator.set_state(own.get_state())
    args = tuple(host.lower(plain(each)) for each in args)
    kwargs = {key: host.lower(plain(each)) for key, each in kwargs.items() if key not in _PLACEMENT}
    kwargs["generator"] = generator
    if isinstance(owner := getattr(function, "__self__", None), Tensor):
        blank = functools.partial(torch.empty, dtype=owner.dtype, device=host.CPU)
        return lambda count: getattr(blank(count, *owner.shape), function.__name__)(*args, **kwargs)
    if function.__name__ not in _SIZED and (parameters := parameters_of(args, kwargs)):
        shape = torch.broadcast_shapes(*(each.shape for each in parameters))

        def widened(each: Any, count: int) -> Any:
            return each.expand(count, *shape) if isinstance(each, Tensor) else each

        return lambda count: function(
            *(widened(each, count) for each in args), **{key: widened(each, count) for key, each in kwargs.items()}
        )
    size = kwargs.pop("size", None)
    if size is None:
        is_spread = function.__name__ in ("rand", "randn") and not isinstance(args[0], (tuple, list))
        args, size = ((), args) if is_spread else (args[:-1], args[-1])
    return lambda count: function(*args, size=(count, *map(int, size)), device=host.CPU, **kwargs)

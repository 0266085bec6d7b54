"""Puts a Python function in front of torch's CUDA kernels.

The function replaces each kernel in the dispatcher's table, and can still call it. Unlike a dispatch mode this holds in
every thread, in inference mode and while a tensor is printed, and autograd cannot tell that it is there, so the job
allocates what it would allocate without it.

Blind spot: a kernel launched from outside the dispatcher (Triton, a pybind extension) is not seen here, but in
`virtual_gpu/custom_kernels`.
"""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import registry
from .dynamo import uncompiled

RELAYS_ERRORS = True  # see _core/patching.py

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# Batch norm updates its running statistics in place, and its schemas do not say so.
_UNDECLARED_WRITES = {"cudnn_batch_norm", "native_batch_norm", "batch_norm_update_stats"}
_UNDECLARED_WRITES |= {"batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"}
# These write their first argument without reading it.
_OVERWRITES = {
    "copy",
    "fill",
    "zero",
    "uniform",
    "normal",
    "random",
    "exponential",
    "cauchy",
    "log_normal",
    "bernoulli",
}
_SINGLE = ("Tensor", "Optional[Tensor]")
_NUMBERS = (bool, int, float, complex)
# Most values are of these types, and looking a type up is much quicker than `isinstance(value, Tensor)`.
PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_NUMBER_TYPES = frozenset(_NUMBERS)
_ATOMS = frozenset({*_NUMBERS, type(None), str, torch.dtype, torch.device, torch.layout, torch.memory_format})
_is_tensor = type.__instancecheck__.__get__(Tensor)
requires_grad = attrgetter("requires_grad")
_ONLY_CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
_IRREGULAR_LAUNCHES = {"pow", "searchsorted", "bucketize", "_cudnn_rnn_backward"}


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        kind = type(value)
        if kind in PLAIN_TENSORS:
            found.append(value)
        elif kind in _ATOMS:
            continue
        elif kind is list or isinstance(value, (list, tuple)):
            if value and type(value[0]) not in _NUMBER_TYPES:
                found += value if PLAIN_TENSORS.issuperset(map(type, value)) else tensors_in(value)
        elif isinstance(value, Tensor):
            found.append(value)
    return found


def without(tensors: list[Tensor], others: Sequence[Any]) -> list[Tensor]:
    if not tensors or not others:
        return tensors
    excluded = set(map(id, others))
    if excluded.isdisjoint(map(id, tensors)):
        return tensors
    return [tensor for tensor in tensors if id(tensor) not in excluded]


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)([map_values(function, item) for item in value]) if value else value
    return function(value)


class Operator:
    """One overload, such as `aten::add.Tensor`, with the kernel that was replaced."""

    def __init__(self, qualified_name: str, kernel: Any) -> None:
        namespace, _, rest = qualified_name.partition("::")
        name, _, overload = rest.partition(".")
        self.qualified_name = qualified_name
        self.name = name.removesuffix("_")  # `add` for all of `add`, `add_` and `add.out`
        self.overload: Any = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
        self.kernel = kernel

        parameters = self.overload._schema.arguments
        self.positions = {parameter.name: position for position, parameter in enumerate(parameters)}
        self._defaults = {parameter.name: parameter.default_value for parameter in parameters}
        self._declared_writes = [p.name for p in parameters if p.alias_info and p.alias_info.is_write]
        self.out_names = [p.name for p in parameters if p.is_out]
        self._tensor_positions = [i for i, p in enumerate(parameters) if str(p.type) == "Tensor" and not p.kwarg_only]
        self._is_flat = all(str(p.type) in _SINGLE and not p.kwarg_only for p in parameters if "Tensor" in str(p.type))
        self._end_of_tensors = max((i + 1 for i, p in enumerate(parameters) if str(p.type) in _SINGLE), default=0)
        returns = self.overload._schema.returns
        self._gives_flat_tuple = len(returns) > 1 and all(str(each.type) in _SINGLE for each in returns)
        self.may_return_argument = bool(self._declared_writes)
        self.writes_only_first = self._declared_writes == list(self.positions)[:1] and not self.out_names
        self.can_write = bool(self._declared_writes) or self.name in _UNDECLARED_WRITES
        self.can_overwrite = bool(self.out_names or (self.name in _OVERWRITES and self._declared_writes))
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(name)
        self.is_pointwise = torch.Tag.pointwise in self.overload.tags
        self.is_random = "generator" in self.positions or torch.Tag.nondeterministic_seeded in self.overload.tags
        self.entry = registry.entry(f"{namespace}::{self.name}")

    def argument(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        position = self.positions.get(name)
        if position is not None and position < len(args):
            return args[position]
        return kwargs.get(name, self._defaults.get(name))

    def inputs(self, args: Arguments, kwargs: Keywords) -> list[Tensor]:
        """All the tensors among its arguments."""
        if self._is_flat:
            return list(filter(_is_tensor, args[: self._end_of_tensors]))
        return tensors_in((*args, *kwargs.values()))

    def outputs(self, result: Any) -> list[Tensor]:
        return list(filter(_is_tensor, result)) if self._gives_flat_tuple else tensors_in([result])

    def written(self, args: Arguments, kwargs: Keywords) -> list[Tensor]:
        """The arguments that the operator changes."""
        names = self._declared_writes
        if self.name in _UNDECLARED_WRITES and self.argument("training", args, kwargs) is not False:
            first = self.positions["running_mean"]  # `running_var` is next
            statistics = list(filter(_is_tensor, args[first : first + 2]))
            if not names:
                return statistics
            return tensors_in([self.argument(name, args, kwargs) for name in names]) + statistics
        if not names:
            return []
        if self.writes_only_first and args:
            return tensors_in(args[:1])
        return tensors_in([self.argument(name, args, kwargs) for name in names])

    def overwritten(self, args: Arguments, kwargs: Keywords) -> list[Tensor]:
        """The arguments that the operator changes, and does not read."""
        if self.out_names:
            return without(tensors_in([kwargs[name] for name in self.out_names]), tensors_in(args))
        return without([args[0]], args[1:]) if self.can_overwrite else []

    def wrap_numbers(self, args: Arguments, wrap: Callable[[complex, torch.dtype], Tensor]) -> Arguments:
        """The 2 of `x + 2` reaches Python as a number, and must go back as a tensor that promotes the same way."""
        for position in self._tensor_positions:
            if position < len(args) and type(number := args[position]) in _NUMBER_TYPES:
                dtype = _promoted(next(filter(_is_tensor, args), number), number)
                args = (*args[:position], wrap(number, dtype), *args[position + 1 :])
        return args

    def launch(self, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Run torch's own CUDA kernel: its checks, its allocations, and a launch that computes nothing."""
        for position in self._tensor_positions:
            if type(args[position]) in _NUMBER_TYPES:
                args = self.wrap_numbers(args, _any_number)
                break
        if self.name in _IRREGULAR_LAUNCHES:
            return self._launch_irregular(keys, args, kwargs)
        return self.kernel.call_boxed(keys, *args, **kwargs)

    def _launch_irregular(self, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        if self.name == "pow" and isinstance(args[0], _NUMBERS):
            # This kernel wraps its base in a GPU tensor of a kind that torch cannot hand to Python.
            base = torch.empty((), dtype=torch.result_type(args[0], args[1]), device=args[1].device)
            return torch.pow(base, args[1], **kwargs)
        if self.name in ("searchsorted", "bucketize") and isinstance(args[self.positions["self"]], _NUMBERS):
            edges = tensors_in(args)[0]  # these wrap the number that they look for in the same way
            operands = [edges if value is edges else edges.new_empty(()) for value in args]
            return getattr(torch, self.name)(*operands, **kwargs)
        if self.name == "_cudnn_rnn_backward" and all(gradient is None for gradient in args[7:10]):
            # It would return a list of undefined tensors, which Python cannot hand back to torch.
            args = (*args[:7], torch.empty_like(args[6]), *args[8:])
        return self.kernel.call_boxed(keys, *args, **kwargs)


def _promoted(partner: Any, number: complex) -> torch.dtype:
    if type(number) is bool:
        return torch.bool
    if type(partner) in PLAIN_TENSORS and type(number) is not complex:  # `result_type` is slow, and mostly has no work
        dtype = partner.dtype
        if dtype.is_floating_point or (dtype is torch.int64 and type(number) is int):
            return dtype
    return torch.result_type(partner, number)


def _any_number(_number: complex, dtype: torch.dtype) -> Tensor:
    return _one(dtype)


@functools.cache
def _one(dtype: torch.dtype) -> Tensor:
    return torch.ones((), dtype=dtype, device="cpu")


Handler = Callable[[Operator, Any, Arguments, Keywords], Any]


class _Replacement(NamedTuple):
    """A kernel of ours, for one that is put over it. Under a dispatch mode torch would call the upper one again."""

    owner: "Interceptor"
    call_boxed: Callable[..., Any]


_replacements: dict[tuple[str, str], list[_Replacement]] = defaultdict(list)  # by the operator's name and the key


class Interceptor:
    """Replaces kernels, until `remove` is called or the process ends."""

    def __init__(self) -> None:
        self._libraries: dict[str, Any] = {}
        self._replaced: set[tuple[str, str]] = set()

    def replace(self, qualified_names: Iterable[str], key: str, handler: Handler) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that a kernel is overridden
            for name in qualified_names:
                if (name, key) not in self._replaced and torch._C._dispatch_has_kernel(name):
                    self._replaced.add((name, key))
                    self.replace_one(name, key, handler)

    def remove(self) -> None:
        """Put the kernels back."""
        for library in self._libraries.values():
            library.reset()
        for stack in _replacements.values():
            stack[:] = [each for each in stack if each.owner is not self]
        self._libraries.clear()
        self._replaced.clear()

    def replace_one(self, qualified_name: str, key: str, handler: Handler) -> None:
        dispatch_key = getattr(torch._C.DispatchKey, key)
        stack = _replacements[qualified_name, key]
        kernel: Any = torch._C._dispatch_get_computed_kernel_for_dispatch_key(qualified_name, dispatch_key)
        kernel = stack[-1] if stack else kernel
        operator: Operator | None = None  # a job uses a few of the 1,300, so each schema is read on first use
        takes_keys = key != "CUDA"  # none comes after that one, and handing them to Python takes time

        @uncompiled
        def replacement(*args: Any, **kwargs: Any) -> Any:
            nonlocal operator
            operator = operator or Operator(qualified_name, kernel)
            keys, args = (args[0], args[1:]) if takes_keys else (_ONLY_CUDA, args)
            return handler(operator, keys, args, kwargs)

        stack.append(_Replacement(self, replacement if takes_keys else lambda _keys, *a, **k: replacement(*a, **k)))
        namespace = qualified_name.partition("::")[0]
        if namespace not in self._libraries:
            self._libraries[namespace] = torch._C._dispatch_library("IMPL", namespace, "")
        self._libraries[namespace].impl(qualified_name, key, replacement, takes_keys)


def operators_with_kernels(key: str) -> list[str]:
    return torch._C._dispatch_get_registrations_for_dispatch_key(key)


def has_kernel(name: str, key: str) -> bool:
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)

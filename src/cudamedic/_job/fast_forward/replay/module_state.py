"""Tells quickly whether all that a model's call can read is as it was: see reachable.py.

It holds no module and no tensor, so the job frees them as it would alone.
"""

import itertools
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import private_torch
from ...probe.tracking.tensor_origins import is_plain
from .executed_code import ExecutedCode
from .fingerprints import summary
from .reachable import HOOKS, StateSurvey, UnreadableError, is_array, is_constant
from .route import Route

COUNTS_OF_AVERAGES = "num_batches_tracked", "n_averaged"  # of BatchNorm and `AveragedModel`, which only weigh by them

_MAX_SNAPSHOTS = 8
_MAX_ARRAY_BYTES = 1 << 18
_TENSOR_STEPS = 4  # into an attribute that is set on a tensor

_tokens = itertools.count()
_outline_of = operator.attrgetter("requires_grad", "shape", "dtype", "is_cuda")
_attributes_of = operator.attrgetter("__dict__")
_version_of = operator.attrgetter("_version")


class StateReading(NamedTuple):
    token: int  # the same for two readings only if nothing has changed
    weights: list[Tensor]


class ModuleState:
    def __init__(self) -> None:
        self.code = ExecutedCode()
        self._code_size = 0  # when the snapshots were taken
        self._snapshots: list[_Snapshot] = []  # the latest first

    def read(self, model: nn.Module) -> StateReading | None:
        """None if it has hooks, or state that cannot be read."""
        snapshots = self._snapshots
        if self._code_size != len(self.code.functions) or not self.code.is_complete:
            self._code_size = len(self.code.functions)
            snapshots.clear()
        for position, snapshot in enumerate(snapshots):
            if reading := snapshot.read(model):
                if position:
                    self._snapshots = [snapshot, *snapshots[:position], *snapshots[position + 1 :]]
                return reading
        modules = list(model.modules())
        if not self.code.is_complete or private_torch.has_global_module_hooks() or not all(map(_is_readable, modules)):
            return None
        try:
            snapshot = _Snapshot(model, modules, self.code)
        except UnreadableError:
            return None
        self._snapshots = [snapshot, *snapshots[: _MAX_SNAPSHOTS - 1]]
        return snapshot.read(model)


def _is_readable(module: nn.Module) -> bool:
    attributes = vars(module)
    if isinstance(module, torch.jit.ScriptModule) or attributes.get("sparse") is True:
        return False
    if "dynamo_ctx" in attributes or attributes.get("_compiled_call_impl"):
        return False
    # An object of C++, such as DDP's reducer, changes out of sight.
    is_native = any(type(type(each)).__name__ == "pybind11_type" for each in attributes.values())
    return not is_native and not any(map(attributes.get, HOOKS))


class _Groups(NamedTuple):
    weights: list[Tensor]
    guarded: list[Tensor]
    unguarded: list[Tensor]
    decisive: list[Tensor]
    arrays: list[Any]


class _Snapshot:
    """One state of one model."""

    def __init__(self, model: nn.Module, modules: list[nn.Module], code: ExecutedCode) -> None:
        """Raises UnreadableError."""
        survey = StateSurvey(model, code)
        found = dict(zip(map(id, survey.found), survey.found, strict=True)).values()
        self._token = next(_tokens)
        self._constants = list(filter(is_constant, found))  # so that their ids stay theirs
        named = list(filter(survey.is_named, found))
        tensors = [value for value in named if issubclass(type(value), Tensor)]
        counts = {id(module._buffers.get(name)) for module in modules for name in COUNTS_OF_AVERAGES}
        groups = _Groups(
            weights=[weight for module in modules for weight in module._parameters.values() if weight is not None],
            guarded=list(filter(_can_be_guarded, tensors)),
            unguarded=list(itertools.filterfalse(_can_be_guarded, tensors)),
            decisive=[tensor for tensor in tensors if _may_decide(tensor) and id(tensor) not in counts],
            arrays=list(filter(is_array, named)),
        )
        if sum(_view_of(array).nbytes for array in groups.arrays) > _MAX_ARRAY_BYTES:
            raise UnreadableError
        self._route = Route(model, survey, [*itertools.chain(*groups)])
        ends = itertools.accumulate(map(len, groups), initial=0)
        self._split = operator.itemgetter(*itertools.starmap(slice, itertools.pairwise(ends)))
        self._guard = private_torch.tensor_guard(groups.guarded)
        self._names = frozenset(code.names)
        self._contents = self._contents_of(*groups[1:])

    def read(self, model: nn.Module) -> StateReading | None:
        """None if the model is in another state."""
        if (wanted := self._route.follow(model)) is None:
            return None
        weights, guarded, *others = self._split(wanted)
        try:
            is_same = self._guard(*guarded) and self._contents_of(guarded, *others) == self._contents
        except (AttributeError, TypeError, RuntimeError, UnreadableError):  # another kind of object has taken an id
            return None
        return StateReading(self._token, weights) if is_same else None

    def _contents_of(
        self, guarded: list[Tensor], unguarded: list[Tensor], decisive: list[Tensor], arrays: list[Any]
    ) -> list[Any]:
        """What can change while each object stays the same, and that the guard does not see."""
        contents = [*map(_outline_of, unguarded), *map(_version_of, decisive), *map(_bytes_of, arrays)]
        for attributes in filter(None, map(_attributes_of, guarded + unguarded)):
            if not self._names.isdisjoint(attributes):
                contents += [summary(value, _TENSOR_STEPS) for name, value in attributes.items() if name in self._names]
        return contents


def _can_be_guarded(tensor: Tensor) -> bool:
    return is_plain(tensor) and private_torch.is_truly_on_gpu(tensor)


def _may_decide(tensor: Tensor) -> bool:
    """Whether its values could steer a call unseen. A recording sees whether one reads floats from a GPU."""
    return not (tensor.is_cuda and tensor.is_floating_point()) and not tensor.is_inference()


def _view_of(array: Any) -> memoryview:
    try:
        return memoryview(array)
    except (TypeError, ValueError):  # NumPy's dates have no such form
        raise UnreadableError from None


def _bytes_of(array: Any) -> tuple[Any, ...]:
    with _view_of(array) as view:
        return view.shape, view.format, view.tobytes()

"""Reads a call of one of c10d's operators as what this rank gives to, and takes from, each member of the group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...operators.intercept import tensors_in

Amount = tuple[tuple[int, str], ...]  # the elements and the dtype of each tensor


@dataclass(frozen=True)
class Plan:
    """Members are numbered as in their group."""

    name: str  # as in torch.distributed
    gives: dict[int, list[Tensor]]
    takes: dict[int, list[Tensor]]
    root: int | None = None


@dataclass(frozen=True)
class CollectiveCall:
    """What a rank tells the others before any values move. Ranks are numbered as in the whole job."""

    rank: int
    name: str
    members: tuple[int, ...]
    gives: dict[int, Amount]
    takes: dict[int, Amount]
    root: int | None = None
    reduction: str = ""
    number: int = 0  # among this rank's calls on this group, from 1
    gpu: int | None = None  # as nvidia-smi numbers it, if the backend is NCCL
    opens_communicator: bool = False
    is_async: bool = False
    site: Any = None  # what the observer has to say of where it was made

    def matches(self, other: "CollectiveCall") -> bool:
        return (
            (self.name, self.members, self.root, self.reduction)
            == (other.name, other.members, other.root, other.reduction)
            and self.gives.get(other.rank) == other.takes.get(self.rank)
            and self.takes.get(other.rank) == other.gives.get(self.rank)
        )

    @property
    def amount(self) -> Amount:
        """One figure for people: what the rank gives, or else what it takes."""
        return next(iter((self.gives or self.takes).values()), ())


def amounts(parts: dict[int, list[Tensor]], members: Sequence[int]) -> dict[int, Amount]:
    return {
        members[member]: tuple((tensor.numel(), str(tensor.dtype).removeprefix("torch.")) for tensor in tensors)
        for member, tensors in parts.items()
    }


def flat(tensor: Tensor) -> Tensor:
    """A dense tensor's elements in the order of its memory, which is all that NCCL knows of it."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))


def _all(tensors: Any, size: int) -> dict[int, list[Tensor]]:
    return dict.fromkeys(range(size), tensors_in([tensors]))


def _each(lists: Sequence[Sequence[Tensor]]) -> dict[int, list[Tensor]]:
    return {member: list(tensors) for member, tensors in enumerate(zip(*lists, strict=True))}


def _chunks(tensors: Any, size: int) -> dict[int, list[Tensor]]:
    return _each([flat(tensor).tensor_split(size) for tensor in tensors_in([tensors])])


def _rows(tensor: Tensor, counts: list[int], size: int) -> dict[int, list[Tensor]]:
    return _each([tensor.detach().split(counts)]) if counts else _chunks(tensor, size)


def _to_root(name: str, root: int, gives: Any, takes: Callable[[], dict[int, list[Tensor]]], me: int) -> Plan:
    return Plan(name, {root: tensors_in([gives])}, takes() if me == root else {}, root)


def _from_root(name: str, root: int, gives: Callable[[], dict[int, list[Tensor]]], takes: Any, me: int) -> Plan:
    return Plan(name, gives() if me == root else {}, {root: tensors_in([takes])}, root)


def plan(operator: str, args: Sequence[Any], me: int, size: int) -> Plan:
    match operator:
        case "allreduce_" | "allreduce_coalesced_":
            return Plan("all_reduce", _all(args[0], size), _all(args[0], size))
        case "broadcast_":
            return _from_root("broadcast", args[2], lambda: _all(args[0], size), args[0], me)
        case "reduce_":
            return _to_root("reduce", args[3], args[0], lambda: _all(args[0], size), me)
        case "allgather_":
            return Plan("all_gather", _all(args[1], size), _each(args[0]))
        case "allgather_coalesced_":
            return Plan("all_gather", _all(args[1], size), dict(enumerate(args[0])))
        case "_allgather_base_" | "allgather_into_tensor_coalesced_":
            return Plan("all_gather", _all(args[1], size), _chunks(args[0], size))
        case "reduce_scatter_":
            return Plan("reduce_scatter", _each(args[1]), _all(args[0], size))
        case "_reduce_scatter_base_" | "reduce_scatter_tensor_coalesced_":
            return Plan("reduce_scatter", _chunks(args[1], size), _all(args[0], size))
        case "gather_":
            return _to_root("gather", args[3], args[1], lambda: _each(args[0]), me)
        case "gather_into_tensor_":
            return _to_root("gather", args[3], args[1], lambda: _chunks(args[0], size), me)
        case "scatter_":
            return _from_root("scatter", args[3], lambda: _each(args[1]), args[0], me)
        case "alltoall_":
            return Plan("all_to_all", _each([args[1]]), _each([args[0]]))
        case "alltoall_base_":
            return Plan("all_to_all", _rows(args[1], args[4], size), _rows(args[0], args[3], size))
        case "send":
            return Plan("send", {args[2]: args[0]}, {})
        case "recv_":
            return Plan("recv", {}, {args[2]: args[0]})
    return Plan("barrier", {}, {})


OPERATORS = (
    *("allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_", "allgather_", "allgather_coalesced_"),
    *("_allgather_base_", "allgather_into_tensor_coalesced_", "reduce_scatter_", "_reduce_scatter_base_"),
    *("reduce_scatter_tensor_coalesced_", "gather_", "gather_into_tensor_", "scatter_", "alltoall_", "alltoall_base_"),
    *("send", "recv_", "barrier"),
)


def reduction_name(boxed: Any) -> str:
    return "" if boxed is None else torch.distributed.ReduceOp.RedOpType(boxed.op()).name

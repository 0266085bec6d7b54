"""torch's private API, which any release may change. Only the code that works the dispatcher reaches past this module.

A name that a CPU build lacks is looked up when it is used.
"""

import functools
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree

bindings: Any = torch._C  # for those who patch it
ExceptionWrapper = torch._utils.ExceptionWrapper  # DataParallel's and DataLoader's
no_torch_function = bindings.DisableTorchFunction  # within it, no subclass or mode of the job's sees our calls
no_autocast = bindings._DisableAutocast
below_autograd = bindings._AutoDispatchBelowADInplaceOrView  # no graph is built, and no version is counted
current_autograd_node = bindings._current_autograd_node
backward_pass_id: Callable[[], int] = bindings._current_graph_task_id  # -1 outside any
next_node_number: Callable[[], int] = bindings._autograd._get_sequence_nr  # in the order in which a thread makes them
is_functorch_wrapper: Callable[[Any], bool] = bindings._functorch.is_functorch_wrapped_tensor
storage_id: Callable[[torch.Tensor], int] = bindings._storage_address
storage_start: Callable[[torch.Tensor], int] = bindings._data_address  # raises if the tensor has no storage
is_truly_on_gpu: Callable[[torch.Tensor], bool] = bindings.TensorBase.is_cuda.__get__  # whatever the CPU fallback says
storage_use_count: Callable[[int], int] = bindings._storage_Use_Count  # by its id
storage_at = bindings._construct_storage_from_data_pointer
demangle: Callable[[str], str] = bindings._demangle
# Python's references count as one.
use_count: Callable[[torch.Tensor], int] = torch.Tensor._use_count  # type: ignore[attr-defined]
gradient_outlines = operator.attrgetter("_input_metadata")  # of a node: the shape and type of each that it takes
is_profiling: Callable[[], bool] = bindings._autograd._profiler_enabled
add_to_each = torch._foreach_add_
flatten = torch.utils._pytree.tree_flatten
set_jit_fuser = bindings._jit_set_texpr_fuser_enabled


def is_in_backward() -> bool:
    return backward_pass_id() >= 0


def is_held_only_by_torch(held: "weakref.ref[torch.Tensor]") -> bool:
    """Whether Python has neither this tensor nor a view of it. The counts of torch 2.9 do not tell."""
    tensor = held()
    if tensor is None or not _counts_own_reference() or use_count(tensor) < 2:
        return False
    saves_itself = hasattr(tensor.grad_fn, "_raw_saved_result")
    is_alone = storage_use_count(tensor.untyped_storage()._cdata) <= 2 + saves_itself  # with that Python object
    del tensor
    return is_alone and sys.getrefcount(held()) == 2  # torch's, and this call's


@functools.cache
def _counts_own_reference() -> bool:
    """Whether torch holds a reference to a tensor's Python object while it holds the tensor."""
    base = torch.empty(1, device="cpu")
    before = sys.getrefcount(base)
    holder = torch.empty(1, device="cpu")
    holder.grad = base
    return sys.getrefcount(base) > before


def renumber_node(node: Any, number: int) -> None:
    """Of the nodes that are ready, autograd runs the one with the highest number first."""
    node._set_sequence_nr(number)


def node_type(function: type[torch.autograd.Function]) -> type:
    return function._backward_cls


def is_built_in_node(kind: type) -> bool:
    return getattr(bindings._functions, kind.__name__, None) is kind


def saved_tensor_names(kind: type) -> list[str]:
    """The attributes of such a node that give a tensor which it saved, or a tuple of them. Reading one may raise."""
    return [name.removeprefix("_raw") for name in dir(kind) if name.startswith("_raw_saved_")]


def run_backward(roots: tuple[torch.Tensor, ...], seeds: tuple[torch.Tensor, ...], keeps_graph: bool) -> None:
    """As `torch.autograd.backward` does, once it has checked its arguments."""
    engine = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
    engine(roots, seeds, keeps_graph, False, (), allow_unreachable=True, accumulate_grad=True)


def is_tracing() -> bool:
    """Whether something follows each operator: TorchScript, a dispatch mode or one of functorch's transforms."""
    is_transformed = bindings._are_functorch_transforms_active()
    return bool(is_transformed or bindings._len_torch_dispatch_stack() or bindings._get_tracing_state())


def allows_tf32(operation: str) -> bool:
    """For `matmul`, `conv` or `rnn`. The public flags raise once a job has used both their older and newer forms."""
    return bindings._get_fp32_precision_getter("cuda", operation) == "tf32"


def has_saved_tensor_hooks() -> bool:
    return bindings._autograd._top_saved_tensors_default_hooks(False) is not None


def has_global_module_hooks() -> bool:
    kinds = "forward", "forward_pre", "backward", "backward_pre"
    return any(getattr(torch.nn.modules.module, f"_global_{kind}_hooks") for kind in kinds)


def tensor_guard(tensors: list[torch.Tensor]) -> Callable[..., bool]:
    """Dynamo's quick test of whether tensors are like these in all but their values. It holds none of them."""
    return bindings._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def is_in_bad_fork() -> bool:
    return torch.cuda._is_in_bad_fork()


def when_cuda_starts(callback: Callable[[], None]) -> None:
    torch.cuda._lazy_call(callback)


def drop_start_up_checks(*names: str) -> None:
    torch.cuda._queued_calls[:] = [entry for entry in torch.cuda._queued_calls if entry[0].__name__ not in names]


def device_count() -> int:
    """It starts CUDA, which then reads the mask for good."""
    return bindings._cuda_getDeviceCount()


def architectures() -> tuple[str, ...]:
    return tuple((bindings._cuda_getArchFlags() or "").split())


def memory_stats(cuda_index: int) -> dict[str, Any]:
    return bindings._cuda_memoryStats(cuda_index)


def allocated_bytes(cuda_index: int) -> int:
    return bindings._cuda_memoryStats(cuda_index)["allocated_bytes"]["all"]["current"]


def can_skip_history_actions() -> bool:
    return "skip_actions" in torch.cuda.memory._record_memory_history_impl.__code__.co_varnames


def has_context(cuda_index: int) -> bool:
    return bindings._cuda_hasPrimaryContext(cuda_index)


def gpus_in_use() -> list[int]:
    """The CUDA indices of those that have a context."""
    return list(filter(has_context, range(torch.cuda.device_count())))


def is_capturing() -> bool:
    return bindings._cuda_isCurrentStreamCapturing()


def synchronize() -> None:
    bindings._cuda_synchronize()


def without_dynamo(model: torch.nn.Module) -> Any:
    return torch._dynamo.disable(model)

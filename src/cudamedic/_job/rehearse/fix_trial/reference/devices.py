"""Makes it of no consequence where a tensor is, and which GPU the job names."""

import os
import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import IterableDataset

from ....._core import patching
from ....probe import events
from .call import TorchCall

_GPU_NAME = re.compile(r"cuda:(\d+)")


def install() -> None:
    register_optimizer_step_pre_hook(_gather_state)
    torch.serialization.register_package(0, lambda _storage: None, _restore_on_existing_gpu)
    for name in ("set_device", "get_device_properties"):
        patching.replace(torch.cuda, name, _with_existing_gpu)
    patching.replace(nn.DataParallel, "__init__", _wrap_on_existing_gpus)
    patching.replace(nn.DataParallel, "forward", _scatter_from_first_gpu)
    events.loader_made.after(_load_in_this_process)
    if torch.distributed.is_available():
        patching.after(torch.distributed, "init_process_group", _take_own_gpu)


def gathered(call: TorchCall, message: str) -> TorchCall:
    """With its operands on one device: that of the one that it writes, or else a GPU."""
    if "invalid device ordinal" in message:
        takes_index = call.name in ("to", "cuda")
        args = tuple(_existing(value) if takes_index else value for value in call.args)
        kwargs = {name: _existing(value) if name == "device" else value for name, value in call.kwargs.items()}
        return TorchCall(call.function, args, kwargs)
    if call.kwargs.get("pin_memory"):
        return TorchCall(call.function, call.args, {**call.kwargs, "pin_memory": False})
    if "1D CPU int64 tensor" in message:  # the lengths of packed sequences
        return call.with_tensors(lambda tensor: tensor if tensor.is_floating_point() else tensor.cpu())
    hosts = [*call.written, *(tensor for tensor in call.tensors if tensor.is_cuda)]
    return call.with_tensors(lambda tensor: _moved(tensor, hosts[0].device)) if hosts else call


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A weight goes to the GPU for good, since the CPU would compute its updates however large it is."""
    if type(tensor) is nn.Parameter and tensor.is_cpu and tensor.grad is None and not _is_replicated():
        tensor.data = tensor.data.to(device)
    return tensor.to(device)


def _is_replicated() -> bool:
    return threading.current_thread() is not threading.main_thread()


def return_statistics(call: TorchCall, attempt: TorchCall) -> None:
    """These layers update their running statistics, and were given copies."""
    if call.name in ("batch_norm", "instance_norm"):
        for own, copy in zip(call.tensors[1:], attempt.tensors[1:], strict=True):
            if copy is not own and not own.requires_grad:
                own.copy_(copy)


def _gather_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for weight, state in optimizer.state.items():
        for name, value in state.items() if isinstance(weight, Tensor) else ():
            if name != "step" and isinstance(value, Tensor) and value.device != weight.device:
                state[name] = value.to(weight.device)


def _existing(device: Any) -> Any:
    """The first GPU in the place of one that is not there. Anything else stays."""
    named = _GPU_NAME.fullmatch(str(device)) if isinstance(device, (str, torch.device)) else None
    index = int(named[1]) if named else device if type(device) is int else None
    if index is None or index < torch.cuda.device_count():
        return device
    return "cuda:0" if named else 0


def _with_existing_gpu(function: Callable[..., Any], device: Any = None) -> Any:
    return function(_existing(device))


def _restore_on_existing_gpu(storage: Any, location: str) -> Any:
    existing = _existing(location)
    return None if existing == location else torch.serialization.default_restore_location(storage, existing)


def _wrap_on_existing_gpus(
    construct: Callable[..., None],
    this: Any,
    module: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
) -> None:
    existing = list(dict.fromkeys(map(_existing, device_ids))) if device_ids else device_ids
    construct(this, module, existing, _existing(output_device), dim)


def _scatter_from_first_gpu(forward: Callable[..., Any], this: Any, /, *args: Any, **kwargs: Any) -> Any:
    if this.device_ids and any(weight.device != this.src_device_obj for weight in this.module.parameters()):
        this.module.to(this.src_device_obj)
    return forward(this, *args, **kwargs)


def _load_in_this_process(loader: Any, /, *_args: Any, **_kwargs: Any) -> None:
    """There the dataset may use the GPU, and its values are seen. A stream's samples depend on its workers."""
    if loader.worker_init_fn is None and not isinstance(loader.dataset, IterableDataset):
        vars(loader).update(num_workers=0, persistent_workers=False, prefetch_factor=None, timeout=0)


def _take_own_gpu(*_args: Any, **_kwargs: Any) -> None:
    if torch.distributed.get_backend() == "nccl" and not torch.cuda.current_device():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", torch.distributed.get_rank())))

"""The calls of torch that several parts of the probe follow, and the executor's news. Subscribe here: patch none."""

from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..._core.patching import Function, Hook


class CompiledCall:
    """Whatever the job has compiled is called through this."""

    @staticmethod
    def run(compiled: Function, /, *args: Any, **kwargs: Any) -> Any:
        return compiled(*args, **kwargs)


class News(list[Function]):
    """Its subscribers, which are told in turn."""

    def tell(self, *args: Any, **kwargs: Any) -> None:
        for subscriber in self:
            subscriber(*args, **kwargs)


executor_made = News()  # before the probe follows anything
rule_held = News()  # a kernel's assertion, for known values: the `Rule`
rule_broken = News()  # the `Violation`
unrehearsed_work = News()  # `is_new`: see `Listener.stop_replaying`
large_output = News()  # once replay has begun: the operator's name, and the tensor
step_ended = News()  # a backward pass on a GPU that left gradients in the weights, and lay within no other
replayed_node = News()  # a backward pass has come to a replayed call, whose operators it does not run

compiled_call = Hook(CompiledCall, "run")
module_call = Hook(torch.nn.Module, "_call_impl")
backward = Hook(torch.autograd, "_engine_run_backward")  # `autograd.grad` passes through it too
loader_made = Hook(DataLoader, "__init__")
next_batch = Hook(_BaseDataLoaderIter, "__next__")


def before_training_backward(callback: Function) -> None:
    """Of a pass that leaves gradients in the weights."""

    def notice(run: Function, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("accumulate_grad"):
            callback()
        return run(*args, **kwargs)

    backward.around(notice)

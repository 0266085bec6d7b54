"""Names the job's modules, and finds the module that holds a tensor. Only used once something has gone wrong."""

import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ...._core import facts
from ...._core.source import syntax
from ...operators.dynamo import is_being_traced, uncompiled
from ...private_torch import storage_id
from .. import frames
from .tensor_origins import Line, is_plain

_REGISTRIES = {"_parameters": "parameter", "_buffers": "buffer"}
_MAX_SETTINGS_CHARACTERS = 160
_DOMINANT_SHARE = 0.6

# By the module's id, which its successor overwrites. An attribute would end up in the job's checkpoints.
_made_at: dict[int, Line | None] = {}


def note_where_layers_are_made() -> RemovableHandle:
    @uncompiled
    def note(module: nn.Module, _name: str, _parameter: Any) -> None:
        if not is_being_traced():
            _made_at[id(module)] = frames.user_line(sys._getframe())

    return nn.modules.module.register_module_parameter_registration_hook(note)


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())[:1000]
    return list(value)[:1000] if isinstance(value, (list, tuple)) else []


def _plain_attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    builtin = {*_REGISTRIES, "_modules", "_flat_weights", "_former_parameters"}
    return ((name, value) for name, value in vars(module).items() if name not in builtin)


class Models:
    """Every module that is alive, with its path from the outermost module that holds it."""

    def __init__(self, variables: dict[int, str]) -> None:
        """`variables` gives the user's name for an object, by its id."""
        everything = gc.get_objects()
        found = itertools.compress(everything, map(issubclass, map(type, everything), itertools.repeat(nn.Module)))
        self.modules: list[nn.Module] = [module for module in found if "_modules" in vars(module)]
        self._paths: dict[int, str] = {}
        self._unregistered: dict[int, tuple[nn.Module, str]] = {}  # a listed module's owner, and the list's name
        held = {id(child) for module in self.modules for _, child in self._children(module)}
        for root in self.modules:
            if id(root) not in held:
                self._walk(root, variables.get(id(root), type(root).__name__), is_root=True)

    def _children(self, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        yield from ((name, child) for name, child in module._modules.items() if child is not None)
        for name, value in _plain_attributes(module):
            for position, member in enumerate(_members(value)):
                if isinstance(member, nn.Module):
                    self._unregistered[id(member)] = module, name
                    yield (
                        f"{name}[{list(value)[position]!r}]" if isinstance(value, dict) else f"{name}[{position}]",
                        member,
                    )

    def _walk(self, module: nn.Module, path: str, *, is_root: bool = False) -> None:
        if id(module) in self._paths:
            return
        self._paths[id(module)] = path
        for name, child in self._children(module):
            if name == "module" and isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
                self._walk(child, path, is_root=is_root)
            else:  # `fc` says enough, but `3` needs its owner's name
                self._walk(child, f"{path}.{name}" if path and (name.isdigit() or not is_root) else name)

    def describe(self, module: nn.Module) -> facts.Module:
        kind = type(module).__name__
        line = _made_at.get(id(module))
        settings = module.extra_repr() if type(module).__module__.startswith("torch.") else ""
        name = self._paths.get(id(module)) or kind
        return facts.Module(name, kind, settings[:_MAX_SETTINGS_CHARACTERS], syntax.place_at(line))

    def holder(self, tensor: Tensor) -> facts.Holder | None:
        if not is_plain(tensor):
            return None
        key = storage_id(tensor)

        def is_it(value: Any) -> bool:
            return is_plain(value) and storage_id(value) == key

        for module in self.modules:
            for registry, kind in (*_REGISTRIES.items(), ("_former_parameters", "parameter")):
                for name, value in vars(module).get(registry, {}).items():
                    if is_it(value):
                        return self._left_in_list(module) or facts.Holder(self.describe(module), name, kind)
        for module in self.modules:
            for name, value in _plain_attributes(module):
                if is_it(value) or any(map(is_it, _members(value))):
                    kind = "attribute" if is_it(value) else "container"
                    assigned = _assignment(module, name)
                    is_state = assigned is not None and syntax.is_reassigned(assigned, name)
                    return facts.Holder(self.describe(module), name, kind, False, assigned, is_state)
        return None

    def _left_in_list(self, module: nn.Module) -> facts.Holder | None:
        """The plain list that hides `module` from its owner's `.to()`, if there is one."""
        for listed in self.modules:
            if id(listed) in self._unregistered and module in listed.modules():
                owner, name = self._unregistered[id(listed)]
                if module not in owner.modules():
                    return facts.Holder(self.describe(owner), name, "container", True, _assignment(owner, name))
        return None

    def head(self, scores: Tensor, classes: int) -> facts.Module | None:
        """The layer whose outputs are `scores`: the nearest one in their graph that is as wide, or else the last."""
        layers = [
            module
            for module in self.modules
            if classes == vars(module).get("out_features", vars(module).get("out_channels"))
            and not vars(module).get("_is_replica")
        ]
        by_weight = {id(weight): layer for layer in layers for weight in layer._parameters.values()}
        nodes = [scores.grad_fn]
        for node in nodes:
            if layer := by_weight.get(id(getattr(node, "variable", nodes))):
                return self.describe(layer)
            if node is not None and len(nodes) < 200:
                nodes += [following for following, _ in node.next_functions]
        on_gpu = [layer for layer in layers if any(weight.is_cuda for weight in layer.parameters())]
        order = {key: position for position, key in enumerate(self._paths)}
        return self.describe(max(on_gpu, key=lambda layer: order.get(id(layer), -1))) if on_gpu else None

    def dominant_layer(self) -> facts.Module | None:
        """The layer that has most of all the weights, if one does."""
        sizes = [sum(w.numel() for w in module.parameters(recurse=False) if is_plain(w)) for module in self.modules]
        largest = max(sizes, default=0)
        return self.describe(self.modules[sizes.index(largest)]) if largest > _DOMINANT_SHARE * sum(sizes) else None

    def weights(self) -> list[Tensor]:
        registered = (vars(module)[registry] for module in self.modules for registry in _REGISTRIES)
        return [tensor for registry in registered for tensor in registry.values() if is_plain(tensor)]


def _assignment(module: nn.Module, attribute: str) -> facts.Place | None:
    for kind in type(module).__mro__:
        methods = [value for value in vars(kind).values() if inspect.isfunction(value)]
        for file in {method.__code__.co_filename for method in methods}:
            if frames.is_users[file] and (place := syntax.attribute_assignment(file, kind.__name__, attribute)):
                return place
    return None

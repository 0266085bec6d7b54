"""Finds the variable that keeps old tensors alive, and the line that feeds it.

It walks the variables of the running frames, and their containers and attributes. It runs none of the job's code.
"""

import bisect
import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._core.facts.memory import Referrer
from ...._core.source import syntax, variables
from ... import private_torch
from .. import frames
from ..tracking.autograd import nodes_behind
from ..tracking.tensor_origins import Origins, address_of, is_plain
from .blocks import Block

_MAX_OBJECTS = 20_000
_MAX_DEPTH = 4
_ITEMS_TO_TRY = 8
_MIN_ROUNDS = 2
_CONTAINERS = (list, deque, set, dict)
_REGISTRIES = ("_modules", "_buffers")


class _Variable(NamedTuple):
    name: str
    value: Any
    files: tuple[str, ...]  # where the code that uses it may be
    package: str = ""


def find_referrer(
    old: dict[int, Block], node_numbers: Sequence[int], origins: Origins, positions: list[frames.Position] | None = None
) -> Referrer | None:
    """`old` has the blocks that have piled up, and `node_numbers` marks off the rounds that made them."""
    old_bytes = sum(block.size_bytes for block in old.values())
    candidates: list[tuple[float, Referrer]] = []
    with private_torch.no_torch_function(), contextlib.suppress(Exception):  # the job's objects can be anything
        running = frames.user_places(frames.current() if positions is None else positions)
        for name, value, files, package in reachable(positions):
            if is_plain(value):
                is_joined = (block := old.get(address_of(value))) is not None and block.maker == "cat"
                if is_joined or _rounds_behind([value], node_numbers) > _MIN_ROUNDS:
                    line = origins.of(value)
                    place = variables.adding(files, name, running) or syntax.place_at(line)
                    form = "concatenation" if is_joined else "chain"
                    referrer = Referrer(
                        name,
                        place,
                        form,
                        holds_graph=value.requires_grad,
                        max_items=None,
                        items=0,
                        trimmed_at=variables.trimming(files, name, running),
                        package=package,
                    )
                    candidates.append((0.5, referrer))
            elif isinstance(value, _CONTAINERS) and len(value) >= _MIN_ROUNDS:
                items = [tensors_within(item) for item in _some_items(value)]
                sizes = [sum(old[a].size_bytes for a in set(map(address_of, item)) if a in old) for item in items]
                holds_graph = _rounds_behind([t for item in items for t in item], node_numbers) >= _MIN_ROUNDS
                share = len(value) * sum(sizes) / len(sizes) / old_bytes
                if holds_graph or (sum(map(bool, sizes)) >= _MIN_ROUNDS and share > 0.1):
                    bound = value.maxlen if isinstance(value, deque) else None
                    place, trimmed = variables.adding(files, name, running), variables.trimming(files, name, running)
                    referrer = Referrer(
                        name,
                        place,
                        form="container",
                        holds_graph=holds_graph,
                        max_items=bound,
                        items=len(value),
                        trimmed_at=trimmed,
                        package=package,
                    )
                    # What a graph holds cannot be weighed, so it comes after a container that explains the most.
                    candidates.append((max(share, 0.4 if holds_graph else 0.0), referrer))
    return max(candidates, key=lambda pair: pair[0], default=(0, None))[1]


def _rounds_behind(tensors: list[Tensor], node_numbers: Sequence[int]) -> int:
    """How many stretches of rounds have nodes in these tensors' graphs. It stops counting once that is enough."""
    stretches: set[int] = set()
    for tensor in tensors:
        for node in nodes_behind([tensor], oldest_first=True):
            stretches |= {bisect.bisect(node_numbers, node._sequence_nr())} - {0}
            if len(stretches) > _MIN_ROUNDS:
                return len(stretches)
    return len(stretches)


def reachable(positions: list[frames.Position] | None = None) -> Iterator[_Variable]:
    """The nearest first: the user's variables, then the libraries', then their attributes."""
    stack = [frame for frame, _ in reversed(frames.current() if positions is None else positions)]
    own = [frame for frame in stack if frames.is_users[frame.f_code.co_filename]]
    files = tuple(dict.fromkeys(frame.f_code.co_filename for frame in own))
    scopes = [(scope, files, "") for frame in own for scope in (frames.variables(frame), frame.f_globals)]
    scopes += [
        (frames.variables(frame), (), frames.package(frame))
        for frame in stack
        if frame not in own and not frames.is_torch(frame)
    ]
    queue = deque((_Variable(*item, files, package), 0) for scope, files, package in scopes for item in scope.items())
    seen: set[int] = set()
    while queue and len(seen) < _MAX_OBJECTS:
        variable, depth = queue.popleft()
        if id(variable.value) not in seen and not variable.name.startswith("__"):
            seen.add(id(variable.value))
            yield variable
            if depth < _MAX_DEPTH:
                queue.extend((member, depth + 1) for member in _members(variable))


def _members(variable: _Variable) -> Iterator[_Variable]:
    name, value, files, package = variable
    if isinstance(value, dict):
        items = itertools.islice(dict.items(value), 2 * _ITEMS_TO_TRY)
        yield from (
            _Variable(f"{name}[{key!r}]", item, files, package) for key, item in items if isinstance(key, (str, int))
        )
    elif isinstance(value, (list, tuple)):
        yield from (_Variable(f"{name}[{at}]", item, files, package) for at, item in enumerate(value[:_ITEMS_TO_TRY]))
    elif not isinstance(value, (Tensor, ModuleType, FunctionType, type, torch.optim.Optimizer)):
        attributes = _attributes(value)
        for registry in _REGISTRIES:
            attributes |= attributes.pop(registry, {})
        methods = (method for method in vars(type(value)).values() if isinstance(method, FunctionType))
        homes = {file for method in methods if frames.is_users[file := method.__code__.co_filename]}
        files = (*homes, *(file for file in files if file not in homes))
        yield from (
            _Variable(f"{name}.{key}", item, files, package) for key, item in attributes.items() if item is not None
        )


def _attributes(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _some_items(container: Any) -> list[Any]:
    kind = next(kind for kind in _CONTAINERS if isinstance(container, kind))
    items: Any = dict.values(container) if kind is dict else kind.__iter__(container)
    return list(itertools.islice(items, 0, None, max(len(container) // _ITEMS_TO_TRY, 1)))


def tensors_within(item: Any, depth: int = 2) -> list[Tensor]:
    if isinstance(item, Tensor):
        return [item] if is_plain(item) else []
    if not depth or isinstance(item, (torch.nn.Module, ModuleType, type)):
        return []
    members = (
        item if isinstance(item, (list, tuple)) else (item if isinstance(item, dict) else _attributes(item)).values()
    )
    return [t for member in itertools.islice(members, 2 * _ITEMS_TO_TRY) for t in tensors_within(member, depth - 1)]

"""Finds the numbers that a running loop can reach, and changes them. It runs none of the job's code.

It walks the variables of the running frames, in libraries too, and their attributes and small containers.
"""

import ast
import contextlib
import ctypes
import enum
import functools
import gc
import inspect
import io
import itertools
import operator
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CellType, FrameType, FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from ...._core.source import syntax
from ...._core.source.buildups import Buildup
from ...._core.tracebacks import is_ours
from ... import private_torch
from ...operators import host
from ...probe import frames
from ...probe.loops.endless import is_endless_generator
from ..replay.executed_code import is_standard
from ..replay.module_state import COUNTS_OF_AVERAGES
from .exhaustion import may_end
from .foreign import Visibility, visibility_of
from .levels import CONTAINERS, NUMBERS, Level, can_be_read, length_of, level_of
from .streams import is_stream, parts_of
from .trails import LENGTHS

_MAX_OBJECTS = 30_000
_MAX_DEPTH = 12
_MAX_ITEMS = 128
_LEAVES = frozenset({type(None), bool, str, bytes})
_MANGLED = re.compile(r"^_[A-Z]\w*?(?=__)")  # what Python puts before a private attribute
_MODULES_OWN = frozenset(vars(nn.Module())) - {"_modules", "_buffers"}
# What these count is of no concern to the job, or is true only of what has really run.
_LEFT_ALONE = (
    *("tqdm", "rich", "logging", "threading", "queue", "multiprocessing", "tensorboard"),
    *("torch.utils.data", "torch.amp", "torch.cuda.amp"),
)


class Number(NamedTuple):
    value: Any
    holder: Any  # a frame, a dict, a list, a cell, a class, an object with slots, or None if it cannot be changed
    key: Any
    is_users: bool  # or a scheduler's

    def set(self, value: Any) -> None:
        holder = self.holder
        if isinstance(holder, FrameType):
            holder.f_locals[self.key] = value
            if sys.version_info < (3, 13) and holder.f_code.co_flags & inspect.CO_OPTIMIZED:
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(holder), ctypes.c_int(0))
                holder.f_locals.clear()  # see `frames.variables`
        elif isinstance(holder, dict):
            dict.__setitem__(holder, self.key, value)
        elif isinstance(holder, list):
            list.__setitem__(holder, self.key, value)
        elif holder is not None:
            (type if isinstance(holder, type) else object).__setattr__(holder, self.key, value)


class LibraryNumber(NamedTuple):
    """An attribute of a library's object, or of one that it holds."""

    owner: str  # the user's name for the outermost
    kind: type
    name: str


class Variables(NamedTuple):
    """Each is keyed by the path to it, since an iteration may replace the object that holds it."""

    numbers: dict[int, Number]
    lengths: dict[int, tuple[int, int]]  # of containers, with their ids
    positions: dict[int, tuple[Any, str]]  # of what counts but cannot be moved, such as an iterator, with its name
    arrays: list[tuple[str, Any]]  # torch's and NumPy's, with their names
    streams: list[Any]  # generators, cycles and open files
    iterators: dict[int, tuple[Any, str]]  # the user's that may end, with their names
    levels: dict[int, Level]
    filled: dict[int, tuple[Any, str]]  # the user's arrays and containers, with their names
    objects: dict[int, Any]  # the user's others
    foreign: dict[str, Visibility]  # by the user's names for libraries' objects
    library_numbers: dict[int, LibraryNumber]
    definitions: list[Any]  # the functions and classes that the job holds, and that are not merely in a module


class _Within(NamedTuple):
    stream: Any


def take(frame: FrameType, streams: Iterable[Any]) -> Variables:
    """From a loop's frame outwards, and from the endless streams that it runs over."""
    snapshot = Variables({}, {}, {}, [], [], {}, {}, {}, {}, {}, {}, [])
    stack = [each for each in frames.upwards(frame) if not is_ours(each.f_code.co_filename)]
    roots: list[Any] = [each.f_globals if each.f_code.co_name == "<module>" else each for each in stack]
    are_users = [frames.is_users[each.f_code.co_filename] for each in stack]
    roots += [each.f_globals for each in itertools.compress(stack, are_users)]
    roots.append(tuple(streams))
    owners = itertools.chain(are_users, itertools.repeat(True))
    queue, seen = deque((root, path, 0, next(owners), "", "") for path, root in enumerate(roots)), set[int]()
    arrays = Tensor, getattr(sys.modules.get("numpy"), "ndarray", Tensor)
    compared, aliases = _compared_names(frame.f_code.co_filename), dict[int, set[str]]()
    while queue and len(seen) < _MAX_OBJECTS:
        value, path, depth, is_users, own_name, library = queue.popleft()
        if (identity := id(value.stream if type(value) is _Within else value)) in seen:
            continue
        seen.add(identity)
        if isinstance(value, CONTAINERS) and depth:
            snapshot.lengths[path] = length_of(value), id(value)
        with contextlib.suppress(RuntimeError):  # another thread has changed it meanwhile
            for holder, key, member in _members(value, is_root=not depth):
                kind, inner = type(member), hash((path, key))
                name = _name_of(value, key, own_name)
                owner = library
                if is_users and (kind is str or kind not in _LEAVES):
                    snapshot.levels[inner] = _level_of(value, key, member, name, aliases)
                    if snapshot.levels[inner].buildup is Buildup.OF_NESTING:
                        snapshot.objects[inner] = member
                    if issubclass(kind, (*arrays, list, dict, deque)):
                        snapshot.filled[inner] = member, name
                    elif kind is not str and kind not in NUMBERS and (visibility := visibility_of(member)):
                        snapshot.foreign[name], owner = visibility, library or name
                elif kind in NUMBERS and issubclass(type(value), nn.Module):
                    snapshot.levels[inner] = level_of(member, name)._replace(is_setting=True)
                if kind in NUMBERS:
                    snapshot.numbers[inner] = Number(member, holder, key, is_users)
                    if library and not is_users:
                        snapshot.library_numbers[inner] = LibraryNumber(library, type(value), str(key))
                elif kind not in _LEAVES and depth < _MAX_DEPTH:
                    if (kind is FunctionType or issubclass(kind, type)) and not _is_namespace(value, key):
                        snapshot.definitions.append(member)
                    if is_users and hasattr(kind, "__next__") and may_end(member):
                        snapshot.iterators[inner] = member, name
                    if is_stream(member):
                        snapshot.streams.append(member)
                        queue.append((_Within(member), hash((inner, "within")), depth + 1, is_users, "", owner))
                    if (position := _position_of(member, is_users=is_users)) is not None:
                        snapshot.positions[inner] = position, str(key)
                    elif str(kind.__module__).startswith("tqdm") and f"{key}.n" in compared:
                        snapshot.positions[inner] = member.n, f"{key}.n"
                    elif issubclass(kind, arrays):
                        snapshot.arrays.append((str(key), member))
                    else:
                        queue.append((member, inner, depth + 1, _holds_users(kind, is_users), name, owner))
    return snapshot


def _name_of(holder: Any, key: Any, holders_name: str) -> str:
    """As the source spells it. An item goes by its container's name, unless it may be read as an attribute."""
    kind = type(holder)
    if kind is CellType:
        return holders_name
    if not (holders_name and issubclass(kind, (dict, list, tuple))):
        return _MANGLED.sub("", key) if type(key) is str and "__" in key else str(key)
    if issubclass(kind, dict):
        return key if type(key) is str and not is_standard(kind.__module__) else holders_name
    fields = getattr(kind, "_fields", ())
    return fields[key] if key < len(fields) else holders_name


def _level_of(holder: Any, key: Any, member: Any, name: str, aliases: dict[int, set[str]]) -> Level:
    """`aliases` has the names of each container and array, by its id. The rest of the walk may add to them."""
    level, names = level_of(member, name), aliases.get(id(holder), ())
    if level.buildup in LENGTHS or issubclass(type(member), tuple):
        aliases.setdefault(id(member), set()).update(names, [name])
        return level._replace(aliases=aliases[id(member)])
    if names:
        is_item = level.buildup is Buildup.OF_NUMBER and type(holder) in (list, tuple)
        level = level._replace(aliases=names, buildup=Buildup.OF_ITEM if is_item else level.buildup)
    if key == "last_epoch" and _may_run_out(holder):
        return level._replace(limit="it steps its scheduler unevenly, and that may fail after some number of steps")
    return level


def has_tracked_items(value: Any) -> bool:
    """Whether each number in it is found."""
    return isinstance(value, (list, dict)) and length_of(value) <= _MAX_ITEMS


def _is_namespace(value: Any, key: Any) -> bool:
    return issubclass(type(value), (ModuleType, type)) or (type(value) is FunctionType and type(key) is str)


def _holds_users(kind: type, is_in_users: bool) -> bool:
    """Python's own containers belong to whoever has them, and so does a library's kind of dict, as for settings."""
    module = str(kind.__module__)
    if is_standard(module) or (is_in_users and issubclass(kind, dict)):
        return is_in_users
    file = getattr(sys.modules.get(module), "__file__", None)
    return not file or frames.is_users[file] or any(base.__name__.endswith("Scheduler") for base in kind.__mro__)


def _may_run_out(scheduler: Any) -> bool:
    """Of torch's, only `OneCycleLR` does. But a function of the user's may, that gives the rate."""
    own = vars(scheduler) if issubclass(type(scheduler), LRScheduler) else {}
    functions = (each for each in own.get("lr_lambdas", ()) if type(each) is FunctionType)
    return "total_steps" in own or any(frames.is_users[each.__code__.co_filename] for each in functions)


def _position_of(value: Any, *, is_users: bool) -> Any:
    """A count in NumPy or torch is one only in a library, since the user's source shows its uses: see drifts.py."""
    kind = type(value)
    is_numpys = kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint"))
    if is_users and (is_numpys or kind is Tensor):
        return None
    if kind is itertools.count or is_numpys:
        return repr(value)
    if kind is itertools.accumulate:
        return [each for each in gc.get_referents(value) if type(each) in NUMBERS]
    if kind in (io.StringIO, io.BytesIO):
        return _unread_in(value)
    if kind is enumerate:
        return value.__reduce__()[1][1]
    if kind is GeneratorType:
        is_running_out = value.gi_frame and not value.gi_running and not is_endless_generator(value)
        return tuple(x for x in frames.variables(value.gi_frame).values() if type(x) is int) if is_running_out else ()
    if kind is Tensor and value.numel() == 1 and not value.is_inference() and not value.requires_grad:
        return _count_in(value) if value.is_floating_point() else value._version
    return operator.length_hint(value) if kind.__module__ == "builtins" and hasattr(kind, "__length_hint__") else None


def _unread_in(file: Any) -> int:
    if file.closed:
        return 0
    position, size = file.tell(), file.seek(0, io.SEEK_END)
    return size - file.seek(position)


def _count_in(tensor: Tensor) -> float | None:
    """Some keep their steps in a float. One that is made anew, or that holds a fraction, counts nothing."""
    if tensor._version < 2 or not can_be_read(tensor):
        return None
    with private_torch.no_torch_function(), host.plain_dispatch():
        count = float(host.lower(tensor))
    return count if count.is_integer() else None


@functools.cache
def _compared_names(file: str) -> set[str]:
    comparisons = (node for node in ast.walk(syntax.parse(file) or ast.Pass()) if isinstance(node, ast.Compare))
    names = filter(None, (syntax.dotted_name(part) for node in comparisons for part in ast.walk(node)))
    return {".".join(name.split(".")[-2:]) for name in names}


def _members(value: Any, *, is_root: bool) -> Iterator[tuple[Any, Any, Any]]:
    """Each with what it can be changed through, and its key there."""
    kind = type(value)
    if kind is FrameType:
        yield from ((value, name, member) for name, member in frames.variables(value).items())
    elif kind is _Within:
        yield from _counters_within(value.stream)
    elif issubclass(kind, dict):
        if is_root or dict.__len__(value) <= _MAX_ITEMS:
            yield from _entries(value, value)
    elif issubclass(kind, (list, tuple)):
        is_list = issubclass(kind, list)
        items = itertools.islice((list if is_list else tuple).__iter__(value), _MAX_ITEMS)
        yield from ((value if is_list else None, position, item) for position, item in enumerate(items))
    elif kind is MethodType:
        yield None, "__self__", value.__self__
    elif kind is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            yield value, "cell_contents", value.cell_contents
    elif kind is FunctionType:
        if frames.is_users[value.__code__.co_filename]:
            yield from zip(itertools.repeat(None), value.__code__.co_freevars, value.__closure__ or ())
            yield from _entries(value.__globals__, value.__globals__)
            yield from _entries(vars(value), vars(value))
            yield from _defaults_of(value)
    elif kind is functools.partial:
        yield from ((None, name, getattr(value, name)) for name in ("func", "args", "keywords"))
    elif issubclass(kind, (ModuleType, type)):
        home = value if issubclass(kind, ModuleType) else sys.modules.get(str(vars(value).get("__module__")))
        if home and frames.is_users[str(vars(home).get("__file__") or "<unknown>")]:
            yield from _entries(vars(value), vars(value) if home is value else value)
    elif not str(kind.__module__).startswith(_LEFT_ALONE) and "cudamedic" not in str(kind.__module__):
        yield from _attributes(value)


def _defaults_of(function: FunctionType) -> Iterator[tuple[Any, Any, Any]]:
    """Those that can change, by their parameters' names."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    for name, value in (defaults | (function.__kwdefaults__ or {})).items():
        if type(value) not in NUMBERS:
            yield None, name, value


def _counters_within(stream: Any) -> Iterator[tuple[Any, Any, Any]]:
    """What the user's endless generators keep from one item to the next. A cursor that starts again is left out."""
    for part in parts_of(stream):
        if type(part) is itertools.count:
            yield None, "count", part
        elif is_endless_generator(part) and not part.gi_running and frames.is_users[part.gi_code.co_filename]:
            frame = part.gi_frame
            reset = _assigned_in_loops(frame.f_code.co_filename, frame.f_lineno)
            yield from ((frame, name, each) for name, each in frames.variables(frame).items() if name not in reset)


@functools.cache
def _assigned_in_loops(file: str, line: int) -> set[str]:
    """Other than from their own values, in the outermost loop around a line."""
    loops = [block for block in syntax.enclosing(file, line) if isinstance(block, (ast.For, ast.While))]
    nodes = [node for loop in loops[:1] for node in ast.walk(loop)]
    stepped = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and syntax.is_store(node) and node not in stepped}


def _entries(entries: Any, holder: Any) -> Iterator[tuple[Any, Any, Any]]:
    for key, member in list(dict.items(entries) if isinstance(entries, dict) else entries.items()):
        if _is_plain_key(key):
            yield holder, key, member


def _is_plain_key(key: Any) -> bool:
    """Whether it is hashed with none of the job's code."""
    kind = type(key)
    if kind is tuple:
        return all(map(_is_plain_key, key))
    return kind is int or (kind is str and not key.startswith("__")) or issubclass(kind, enum.Enum)


def _attributes(value: Any) -> Iterator[tuple[Any, Any, Any]]:
    kind = type(value)
    with contextlib.suppress(AttributeError, TypeError):
        own = object.__getattribute__(value, "__dict__")
        left_out = _MODULES_OWN if issubclass(kind, nn.Module) else ()
        for name, member in list(own.items()):
            if name == "_buffers" and left_out:
                yield from ((None, key, each) for key, each in member.items() if key not in COUNTS_OF_AVERAGES)
            elif name not in left_out:
                yield own, name, member
    for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
        with contextlib.suppress(AttributeError):
            if type(slot) is MemberDescriptorType:
                yield value, name, slot.__get__(value)
    yield None, "__class__", kind

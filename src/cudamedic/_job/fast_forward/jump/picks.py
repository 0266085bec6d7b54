"""Tells whether a loop that picks its own data, from lists, dicts, tables or files, has met all that they hold.

It watches what the code takes, and not how that was chosen, so any source of random numbers is covered.
"""

import functools
import io
import itertools
import mmap
import operator
import os
import sys
import time
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

from torch import Tensor

from ...._core.patching import Function, Undo, wrap
from ...._core.source.syntax import Line
from ...._core.tracebacks import is_ours
from ... import private_torch
from ...operators import host
from ...probe import frames
from ...probe.loops.hooks import Hooks
from ...probe.loops.iterators import length_of
from ...probe.loops.pick_hooks import CHOOSES, CONVERTS, DISTINGUISHES, DRAWS, LISTS, SEARCHES, SEEDS, SELECTS, TAKES
from . import torch_draws, traits
from .counters import is_tracked
from .draws import ExtremeDraws
from .generators import RandomCall
from .holdings import BUILTINS, SMALL, may_hold_data
from .levels import can_be_read
from .libraries import LibraryFinder
from .pick_sources import PickSources
from .pools import Pools
from .reachable_files import ReachableFiles
from .stand_ins import plain
from .standouts import holds_numbers, standouts_of
from .streams import is_being_read
from .tails import Tails
from .thresholds import DrawnInt
from .traits import is_instance
from .varying_sizes import VaryingSizes
from .weights import ChoiceWeights

RELAYS_ERRORS = True  # see _core/patching.py

NOT_YET_WATCHED = "a library may pick its data, and had not yet been watched"  # which lasts for one round

_LONG_TEXT = 4096  # characters
_SHARED_GENERATORS = "random", "numpy.random"  # their functions are watched in libraries too


class Picks:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self.draws = ExtremeDraws(hooks.loops)
        self.tails = Tails()
        self.sizes = VaryingSizes(self.tails)
        self.reachable = ReachableFiles()
        self._libraries = LibraryFinder(self.reachable.note_call)
        self._weights = ChoiceWeights()
        self._sources = PickSources(self._weights)
        self._pools = Pools()
        self._undo: list[Undo] = []
        self._began = 0.0
        self.listed_at: Line | None = None  # the user's line that has last listed a folder

    @property
    def have_been_met(self) -> bool:
        """Whether a jump has waited for some, and need wait no more."""
        return self._sources.have_been_met

    def watch(self) -> None:
        self._hooks.picks, self._began = self, self._began or time.time()
        self.draws.is_advancing = True
        self.tails.begin_round()
        self._hooks.loops.hear_tries = self.sizes.note_tries
        self._libraries.start()
        for module in filter(None, map(sys.modules.get, () if self._undo else _SHARED_GENERATORS)):
            functions = (name for name in module.__all__ if not isinstance(getattr(module, name), type))
            names = (name for name in functions if any(kind.fullmatch(name) for kind in (DRAWS, CHOOSES, SEEDS)))
            self._undo += [wrap(module, name, self._watched) for name in names]

    def rest(self) -> None:
        """Watching slows the job, so it goes on only while a jump waits for it."""
        self.draws.is_advancing = False
        if not self._sources.is_waiting and not self.tails.is_waiting:
            self.stop()

    def stop(self) -> None:
        self._hooks.picks = self._hooks.loops.hear_tries = None
        self._libraries.stop()
        while self._undo:
            self._undo.pop()()

    def _watched(self, function: Function) -> Function:
        return lambda *args, **kwargs: (
            self._call(function, *args, **kwargs) if self._undo else function(*args, **kwargs)
        )

    def obstacle(self, *, is_announced: bool, fewest_picks: int, rows: int = 0) -> str:
        """Why the iteration that has just ended may not stand for later ones; or nothing.

        It is announced if a counter has foretold it. Picks in other iterations may come again at any time. `rows`
        is how many its models were given: of more picks, some may have been dropped.
        """
        found = self.draws.obstacle(is_announced=is_announced)
        found = self._pools.obstacle() or found
        if self._libraries.hook_new_files():
            found = NOT_YET_WATCHED
        if self._libraries.is_blind:
            found = "a debugger or a profiler hides what its libraries pick"
        return self._sources.obstacle(is_announced=is_announced, fewest_picks=fewest_picks, rows=rows) or found

    # The hooks that `rewrite` puts in the user's code.

    def indexed(self, container: Any) -> Any:
        return container if issubclass(type(container), type) else _Indexed(container, self, None)

    def calling(self, function: Any) -> Any:
        """One whose name says that it draws, picks, or reads a file. The user's own is watched from within."""
        if type(function) is functools.partial:
            return functools.partial(self.calling(function.func), *function.args, **function.keywords)
        code = getattr(function, "__code__", None)
        is_watched = code is not None and (frames.is_users[code.co_filename] or code.co_filename == __file__)
        return function if is_watched or not callable(function) else functools.partial(self._call, function)

    def subscript(self, frame: FrameType, container: Any, index: Any, getter: Function | None = None) -> Any:
        is_counted = self._hooks.tracker and self._hooks.tracker.note_index(frame, container, index)
        item = getter(index) if getter else container[index]
        if is_counted:
            return item
        if type(index) is DrawnInt and type(container) is dict:
            index.note_keys(container)
        self.sizes.note_part(frame, container, index, item)
        self._note_pick(frame, container, index, item)
        return item

    def _note_pick(self, frame: FrameType, container: Any, index: Any, item: Any) -> None:
        if holds_numbers(container):
            self._note_rows(frame, container, index[0] if type(index) is tuple and index else index)
        elif type(container) in (str, bytes) and len(container) > _LONG_TEXT:
            self._note_text(frame, container, [item] if type(item) is int else item, _keys_in(index))
        elif type(container) is mmap.mmap:
            self._note_record(frame, repr(index))
        elif not issubclass(type(container), Tensor):
            self._note_subscript(frame, container, index, item)

    def _note_rows(self, frame: FrameType, source: Any, index: Any) -> None:
        """A mask gives keys too, which settle it at once."""
        if any(map(self.sizes.is_skipped, (source, index))) or not (collection := self._sources.at(frame, source)):
            return
        if not collection.is_read:
            collection.read_standouts(standouts_of(source))
        keys, positions = _keys_in(index), range(len(source))
        if not keys:  # it takes them all, or those at the start
            collection.note_keys([None])
        elif collection.note_keys(keys):
            collection.meet_rows(positions[index] if type(index) is slice else [key % len(source) for key in keys])

    def _note_text(self, frame: FrameType, text: str | bytes, part: Any, keys: list[Any]) -> None:
        """Its items are its characters."""
        if collection := self._sources.at(frame, text):
            if not collection.is_read:
                collection.read(list(set(text)))
            if collection.note_keys(keys):
                collection.meet(list(set(part)))

    def _take(self, frame: FrameType, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """From a dict by its key, from a list that goes round or runs out, from a store or from another process."""
        name, owner, key = function.__name__, getattr(function, "__self__", None), next(iter(args), None)
        is_from_front = name in ("popleft", "rotate") or (name == "pop" and type(key) is int and key == 0)
        if (
            issubclass(type(owner), traits.SEQUENCES)
            and is_from_front
            and (front := self._sources.picked_from(frame, owner))
        ):
            front.note_draws(1, [*itertools.islice(traits.builtin_items(owner), 1)])
        result = function(*args, **kwargs)
        if issubclass(type(owner), BUILTINS) and name.startswith("pop"):
            self._pools.note_pop(frame, length_of(owner) or 0)
        elif issubclass(type(owner), dict):
            if not is_tracked(key) and isinstance(key, Hashable) and key in dict.keys(owner):  # type: ignore[arg-type]
                self._note_subscript(frame, owner, key, result)
        elif is_instance(owner, "multiprocessing.queues", "Queue", "SimpleQueue"):
            self._note_record(frame, self._sources.round)
        elif _finds_record(name, owner, key):
            self._note_record(frame, repr(args))
        return result

    def _select(self, frame: FrameType, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """By a function in place of a subscript."""
        result, owner = function(*args, **kwargs), getattr(function, "__self__", None)
        operands = [*([] if length_of(owner) is None else [owner]), *args, *kwargs.values()]
        if len(operands) < 2 or any(map(is_tracked, operands)):
            return result
        source, first, *others = operands
        if function.__name__ == "islice":
            if (length_of(source) or 0) > SMALL:
                self._note_record(frame, first)
        else:
            index, axis = (others[-1], first) if function.__name__ == "index_select" else (first, *others, 0)[:2]
            if type(axis) is int and not axis:
                self._note_pick(frame, source, index, result)
        return result

    def _note_subscript(self, frame: FrameType, container: Any, index: Any, item: Any) -> None:
        source = container.obj if type(container).__module__ == "pandas.core.indexing" else container  # `.iloc`
        collection = may_hold_data(source) and self._sources.picked_from(frame, source, is_whole=type(index) is slice)
        if not collection:
            return
        is_builtin = issubclass(type(source), BUILTINS)
        is_batch = (type(index) is slice or not is_builtin) and traits.is_readable(item)
        if is_builtin:  # which may have been shuffled
            first = next(iter(traits.builtin_items(item)), None) if is_batch else item
            keys: list[Any] = [(*_keys_in(index)[:1], id(first), collection.is_nested and id(source))]
        else:
            keys = _keys_in(index)
            is_batch &= type(index) not in (int, str) and not is_instance(index, "numpy", "generic")
        if collection.note_keys(keys):
            is_row = is_instance(source, "pandas", "DataFrame") and is_instance(item, "pandas", "Series")
            collection.meet([item.to_dict()] if is_row else item if is_batch else [item])

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        frame = next(each for each in frames.upwards(sys._getframe()) if not is_ours(each.f_code.co_filename))
        if type(function) is operator.itemgetter:
            return function(*(_Indexed(each, self, frame) for each in args), **kwargs)
        if (name := getattr(function, "__name__", "")) == "__getitem__" and len(args) == 1 and not kwargs:
            return self.subscript(frame, getattr(function, "__self__", None), args[0], function)
        if SELECTS.fullmatch(name):
            return self._select(frame, function, args, kwargs)
        if CONVERTS.fullmatch(name):
            return self.draws.note_conversion(function(*args, **kwargs))
        if TAKES.fullmatch(name):
            return self._take(frame, function, args, kwargs)
        if DISTINGUISHES.fullmatch(name):
            result = function(*args, **kwargs)
            if frames.is_users[frame.f_code.co_filename]:
                self.sizes.note_distinct(frame, function, args, kwargs, result)
            return result
        if LISTS.fullmatch(name) and frames.is_users[frame.f_code.co_filename]:
            self.listed_at = frames.line_of(frame)
        result, call = function(*args, **kwargs), RandomCall(*torch_draws.as_sized(function, args, kwargs))
        if not any(map(self.sizes.is_skipped, call.parameters)):
            result = self.draws.note(frame, call, result)
        first, owner = next(iter([*args, *kwargs.values()]), None), getattr(function, "__self__", None)
        if SEEDS.fullmatch(name) and not frames.is_in_loader(frame):
            self.draws.may_repeat = True
        if SEARCHES.fullmatch(name) and not any(map(is_tracked, args)):
            self._weights.note_sums(owner if traits.is_readable(owner) else first)
        if not CHOOSES.fullmatch(name):
            self._note_file(frame, owner if isinstance(owner, os.PathLike) else first)
            return result
        source = owner if traits.is_readable(owner) else first
        self._weights.note_choice(name, source, args, kwargs)
        if (
            traits.is_readable(source)
            and may_hold_data(source)
            and (collection := self._sources.picked_from(frame, source))
        ):
            is_batch = traits.is_readable(result) and (name != "choice" or len(args) > 1 or "size" in kwargs)
            collection.note_draws(length_of(result) or 1 if is_batch else 1, result if is_batch else [result])
        return result

    def _note_file(self, frame: FrameType, path: Any) -> None:
        """One that the loop has written is not data."""
        if isinstance(path, (str, os.PathLike)) and os.path.isfile(path) and os.stat(path).st_mtime < self._began:
            self._note_record(frame, str(path))

    def _note_record(self, frame: FrameType, key: Hashable) -> None:
        """One of no known number."""
        if collection := self._sources.at(frame, None):
            collection.note_keys([key])


class _Indexed:
    def __init__(self, container: Any, picks: Picks, frame: FrameType | None) -> None:
        self._container = container
        self._picks = picks
        self._frame = frame

    def __getitem__(self, index: Any) -> Any:
        return self._picks.subscript(self._frame or sys._getframe(1), self._container, index)


def _finds_record(method: str, owner: Any, key: Any) -> bool:
    """In a file, a database, or a store such as LMDB."""
    if method == "execute":
        return type(key) is str and key.lstrip()[:6].lower() == "select"
    return is_being_read(owner) or type(owner) in (io.BytesIO, mmap.mmap) if method == "seek" else type(key) is bytes


def _keys_in(index: Any) -> list[Any]:
    """Those along the first axis."""
    if type(index) is tuple and index:
        return _keys_in(index[0])
    if type(index) is slice:
        return _keys_in(index.start)
    if is_instance(index, "numpy", "ndarray", "generic"):
        index = index.reshape(-1).tolist()
    elif type(index) is Tensor and can_be_read(index):
        with private_torch.no_torch_function(), host.plain_dispatch():
            index = host.lower(index).reshape(-1).tolist()
    return [plain(key) for key in (index if type(index) is list else [index]) if isinstance(key, (int, str))]

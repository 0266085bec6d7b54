"""Makes the overlay's changes real, for `--keep-writes`.

First every new file is made, under a temporary name, beside its place. Only then is anything replaced or deleted, so a
full disk leaves the user's files as they were. What another program has written since the job began is never deleted.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from .layers import ATTRIBUTES, DELETED_MARK, MOVED_MARK, ORIGIN, RESERVED


class _Source(NamedTuple):
    """Where an entry of the job's view lies. A merged folder lies in both."""

    upper: str | None
    lower: str | None

    @property
    def path(self) -> str:
        return self.upper or self.lower or ""


def commit(trees: Iterable[tuple[str, str]], began_ns: int) -> None:
    """`trees` pairs each upper tree with the real folder that it covers. Raises OSError."""
    plan = _Plan(began_ns)
    for upper, real in trees:
        plan.merge(_Source(upper, real), real)
    plan.carry_out()


class _Plan:
    def __init__(self, began_ns: int) -> None:
        self._began_ns = began_ns
        self._deletions: list[str] = []  # each folder after its contents
        self._arrivals: list[tuple[_Source, str]] = []
        self._modes: list[tuple[str, int]] = []

    def merge(self, folder: _Source, real: str) -> None:
        is_in_place = folder.lower == real
        entries = _entries(_Source(folder.upper, None) if is_in_place else folder)
        if not is_in_place:  # the job has put another folder here
            entries = {**dict.fromkeys(os.listdir(real)), **entries}
        if not is_in_place or os.path.isdir(os.path.join(folder.path, ATTRIBUTES)):
            self._modes.append((real, _mode(folder)))
        for name, source in entries.items():
            path = os.path.join(real, name)
            if source and _is_folder(source.path) and _is_folder(path):
                self.merge(source, path)
            elif source != _Source(None, path):
                if os.path.lexists(path) and (source is None or _is_folder(source.path) or _is_folder(path)):
                    self._delete(path)
                if source:
                    self._arrivals.append((source, path))

    def _delete(self, path: str) -> None:
        if _is_folder(path):
            for name in os.listdir(path):
                self._delete(os.path.join(path, name))
        if _is_folder(path) or os.lstat(path).st_ctime_ns <= self._began_ns:
            self._deletions.append(path)

    def carry_out(self) -> None:
        staged: list[tuple[str, str]] = []
        try:
            for number, (source, path) in enumerate(self._arrivals):
                staged.append((os.path.join(os.path.dirname(path), f"{RESERVED}{os.getpid()}-{number}"), path))
                _build(source, staged[-1][0])
            for path in self._deletions:
                if not _is_folder(path):
                    os.unlink(path)
                elif not os.listdir(path):
                    os.rmdir(path)
            for temporary, path in staged:
                os.replace(temporary, path)
            for path, mode in self._modes:
                if stat.S_IMODE(os.stat(path).st_mode) != mode:
                    os.chmod(path, mode)
        finally:
            for temporary, _ in staged:
                with suppress(OSError):
                    shutil.rmtree(temporary) if _is_folder(temporary) else os.unlink(temporary)


def _entries(folder: _Source) -> dict[str, _Source | None]:
    """None stands for a name that the job has deleted. Sockets and pipes end with the job, and are left out."""
    entries: dict[str, _Source | None] = {}
    for name in os.listdir(folder.lower) if folder.lower else ():
        entries[name] = _Source(None, os.path.join(folder.lower or "", name))
    for name in os.listdir(folder.upper) if folder.upper else ():
        path = os.path.join(folder.upper or "", name)
        mode = os.lstat(path).st_mode
        target = os.readlink(path) if stat.S_ISLNK(mode) else ""
        if target == DELETED_MARK:
            entries[name] = None
        elif target.startswith(MOVED_MARK):
            entries[name] = _Source(None, target.removeprefix(MOVED_MARK))
        elif stat.S_ISDIR(mode):
            origin = os.path.join(path, ORIGIN)
            entries[name] = _Source(path, os.readlink(origin) if os.path.islink(origin) else None)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            entries[name] = _Source(path, None)
    return {name: source for name, source in entries.items() if not name.startswith(RESERVED) and name != "__pycache__"}


def _build(source: _Source, path: str) -> None:
    if os.path.islink(source.path):
        os.symlink(os.readlink(source.path), path)
    elif os.path.isdir(source.path):
        os.mkdir(path)
        for name, entry in _entries(source).items():
            if entry:
                _build(entry, os.path.join(path, name))
        os.chmod(path, _mode(source) | os.stat(path).st_mode & stat.S_ISGID)
    elif source.upper:
        shutil.copy2(source.upper, path)  # not a link, which would not get the group or the ACL of its folder
    else:
        try:
            os.link(source.path, path)
        except OSError:  # another file system, or one without hard links
            shutil.copy2(source.path, path)


def _mode(folder: _Source) -> int:
    attributes = os.path.join(folder.path, ATTRIBUTES)
    return stat.S_IMODE(os.stat(attributes if os.path.isdir(attributes) else folder.lower or folder.path).st_mode)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)

"""Sends a Python process's file calls to the overlay, and refuses those changes that it cannot send there."""

import builtins
import contextlib
import errno
import functools
import io
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, cast

from ..._core.import_hooks import when_imported
from ..._core.patching import Function, assign, wrap, wrap_on_import
from .. import BLAME
from .overlay import Overlay

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")
# What opens a path in C or Rust: the module, the function, and the path's position and keyword.
_READERS = [
    ("safetensors", "safe_open", 0, "filename"),
    ("torch", "UntypedStorage.from_file", 0, "filename"),
    ("cv2", "imread", 0, "filename"),
]
_WRITERS = [
    ("torch.serialization", "_open_zipfile_writer_file.__init__", 1, "name"),
    ("safetensors", "serialize_file", 1, "filename"),
    ("cv2", "imwrite", 0, "filename"),
    ("cv2", "VideoWriter", 0, "filename"),
    ("sqlite3", "connect", 0, "database"),
    ("h5py", "File.__init__", 1, "name"),
]
_CHANGES_FILES = re.compile(
    r"(^|[\s;&|(/\\])((rm|mv|cp|rmdir|del|erase|rd|move|copy|xcopy|rsync|tee)(\.exe)?\s|sed\s+-i)"
)
_REDIRECTION = re.compile(r">\s*(?!&|>|\s|/dev/|(?i:nul)\b)")


def install(folder: str) -> None:
    caches = [os.path.expanduser("~/.cache"), *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
    # A cache that holds the job's own folder would leave that unguarded.
    caches = [cache for cache in caches if not _holds(cache, os.getcwd())]
    sys.dont_write_bytecode = True
    _Hooks(Overlay(folder, [os.path.dirname(folder), "/dev", "/proc", *caches])).install()


def _holds(folder: str, path: str) -> bool:
    return os.path.join(os.path.realpath(path), "").startswith(os.path.join(os.path.realpath(folder), ""))


class _PerThread(threading.local):
    is_inside = False


class _Entry:
    """An `os.DirEntry`, which cannot be made in Python."""

    def __init__(self, entry: os.DirEntry[str], folder: str) -> None:
        self._entry, self.path = entry, os.path.join(folder, entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self.path


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    """What `os.scandir` returns."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: Any) -> None:
        pass

    __exit__ = close


class _Hooks:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._thread = _PerThread()

    def install(self) -> None:
        overlay = self._overlay
        for owner in (builtins, io):
            self._hook(owner, "open", self._open, "file")
        self._hook(os, "open", self._open_descriptor)
        for name in ("stat", "lstat", "access", "listxattr", "getxattr"):
            self._hook(os, name, self._read, follows_link=name != "lstat")
        if os.name == "nt":  # there these do not call `stat`
            for name in ("exists", "lexists", "isfile", "isdir"):
                self._hook(os.path, name, self._read)
        for name in ("chmod", "chown", "utime", "truncate", "setxattr", "chflags"):
            self._hook(os, name, self._change)
        self._hook(os, "listdir", lambda _, path: list(overlay.entries(path)))
        self._hook(os, "mkdir", lambda _, path, *__, **___: overlay.make_folder(path))
        self._hook(os, "rmdir", lambda _, path, **__: overlay.remove(path, is_folder=True), follows_link=False)
        for name in ("remove", "unlink"):
            self._hook(os, name, lambda _, path, **__: overlay.remove(path, is_folder=False), follows_link=False)
        for name in ("rename", "replace", "link", "symlink"):
            wrap(os, name, lambda original, name=name: functools.partial(self._give_name, original, name))  # type: ignore[misc]
        wrap(os, "scandir", lambda original: functools.partial(self._scan, original))
        _keep_shutil_to_paths()
        for table, is_writing in ((_READERS, False), (_WRITERS, True)):
            for module, name, position, keyword in table:
                wrap_on_import(module, name, functools.partial(self._redirected, position, keyword, is_writing))
        if sys.version_info < (3, 11):
            when_imported("pathlib", _rebind_pathlib)
        sys.addaudithook(self._audit)

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._thread.is_inside = True
        try:
            yield
        finally:
            self._thread.is_inside = False

    def _guarded(self, name: Any, *, follows_link: bool = True) -> str | None:
        """The real path, unless it is free to be written, or `name` is no path, or the overlay itself is asking."""
        if self._thread.is_inside or not isinstance(name, (str, bytes, os.PathLike)) or not os.fspath(name):
            return None
        path = self._resolved(name, follows_link)
        return None if self._overlay.is_free(path) or path.startswith("\\\\.\\") else path

    def _resolved(self, name: Any, follows_link: bool) -> str:
        with self._inside():
            path = os.fsdecode(name)
            folder, last = os.path.split(path)
            if follows_link or last in ("", ".", ".."):
                return os.path.realpath(path)
            return os.path.join(os.path.realpath(folder), last)

    def _hook(
        self, owner: Any, name: str, handler: Callable[..., Any], keyword: str = "path", *, follows_link: bool = True
    ) -> None:
        def make(original: Function) -> Function:
            def call(*args: Any, **kwargs: Any) -> Any:
                given = args[0] if args else kwargs.get(keyword, "." if name == "listdir" else None)
                follows = follows_link and kwargs.get("follow_symlinks", True)
                path = self._guarded(given, follows_link=follows) if kwargs.get("dir_fd") is None else None
                if path is None:
                    return original(*args, **kwargs)
                kwargs.pop(keyword, None)
                try:
                    with self._inside():
                        return handler(functools.partial(_call_at, original, given, path), path, *args[1:], **kwargs)
                except OSError as error:
                    error.filename = error.filename and os.fspath(cast(str, given))
                    raise

            return _Unbound(call)

        wrap(owner, name, make)

    def _open(self, original: Function, path: str, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener"):  # it chooses the path itself, as `tempfile` does, and calls `os.open`
            self._thread.is_inside = False
            return original(path, mode, *args, **kwargs)
        if not set(mode) & set("wax+"):
            return original(self._overlay.to_read(path), mode, *args, **kwargs)
        return original(self._overlay.to_write(path, keeps_contents="w" not in mode), mode, *args, **kwargs)

    def _open_descriptor(self, original: Function, path: str, flags: int, *args: Any, **kwargs: Any) -> Any:
        if not flags & _WRITING_FLAGS:
            return original(self._overlay.to_read(path), flags, *args, **kwargs)
        return original(self._overlay.to_write(path, keeps_contents=True), flags, *args, **kwargs)

    def _read(self, original: Function, path: str, *args: Any, **kwargs: Any) -> Any:
        return original(self._overlay.to_read(path), *args, **kwargs)

    def _change(self, original: Function, path: str, *args: Any, **kwargs: Any) -> None:
        if not os.path.isdir(self._overlay.to_read(path)):
            original(self._overlay.to_write(path, keeps_contents=True), *args, **kwargs)

    def _give_name(self, original: Function, how: str, /, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        source, destination = (self._guarded(name, follows_link=False) for name in (src, dst))
        if (source is None or how == "symlink") and destination is None:
            original(src, dst, *args, **kwargs)
            return
        source, destination = source or self._resolved(src, False), destination or self._resolved(dst, False)
        if how in ("link", "symlink") or any(kwargs.values()):  # a write through a link would reach the user's file
            raise _refusal(f"`os.{how}` to {os.fsdecode(dst)}")
        with self._inside():
            self._overlay.rename(source, destination)

    def _scan(self, original: Function, /, path: Any = ".") -> Any:
        folder = None if isinstance(path, bytes) else self._guarded(path)
        if folder is None:
            return original(path)
        with self._inside():
            places = self._overlay.entries(folder)
            if set(places.values()) == {folder} and len(places) == len(os.listdir(folder)):
                return original(path)
            entries = [e for place in set(places.values()) for e in original(place) if places.get(e.name) == place]
        return _Listing([_Entry(entry, os.fspath(path)) for entry in entries])

    def _redirected(self, position: int, keyword: str, is_writing: bool, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            given = args[position] if position < len(args) else kwargs.get(keyword)
            path = None if str(given).startswith((":memory:", "file:")) else self._guarded(given)
            if path is None:
                return original(*args, **kwargs)
            mode = args[position + 1 : position + 2] or (kwargs.get("mode", "r"),)
            only_reads = not is_writing or (type(args[0] if args else None).__name__ == "File" and mode == ("r",))
            with self._inside():
                place = self._overlay.to_read(path) if only_reads else self._overlay.to_write(path, keeps_contents=True)
            if position < len(args):
                return original(*args[:position], place, *args[position + 1 :], **kwargs)
            return original(*args, **{**kwargs, keyword: place})

        return call

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Hears of the calls that have gone round the hooks, and of the programs that the job starts."""
        if event == "open":
            if arguments[2] & _WRITING_FLAGS and self._guarded(arguments[0]) and not _has_opener():
                raise _refusal(f"a write to {os.fsdecode(arguments[0])}")
        elif event in ("os.remove", "os.rmdir", "os.rename", "os.truncate"):
            is_by_descriptor = event != "os.truncate" and arguments[-1] not in (None, -1)
            if not self._thread.is_inside and (is_by_descriptor or self._guarded(arguments[0], follows_link=False)):
                raise _refusal(f"`{event}` of {arguments[0]}")
        elif event in ("os.system", "subprocess.Popen"):
            words = arguments[0] if event == "os.system" else arguments[1]
            words = [words] if isinstance(words, (str, bytes, os.PathLike)) else list(words)
            line = " ".join(map(os.fsdecode, words))
            is_python = "python" in os.path.basename(os.fsdecode(words[0]).partition(" -")[0]) and len(words) > 1
            if not is_python and (_CHANGES_FILES.search(line) or _REDIRECTION.search(line)):
                raise _refusal(f"the command `{line[:80]}`")


class _Unbound:
    """Like a built-in function, and unlike a Python one, it does not become a method when a class keeps it."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _call_at(original: Function, given: Any, path: str, place: str, /, *args: Any, **kwargs: Any) -> Any:
    """A file that is not redirected keeps the name that the job gave it."""
    return original(given if place == path else place, *args, **kwargs)


def _has_opener() -> bool:
    """`open` announces its first argument although an opener may put the file elsewhere, through `os.open`."""
    return bool(sys._getframe(2).f_locals.get("kwargs", {}).get("opener"))


def _keep_shutil_to_paths() -> None:
    """`rmtree` would go by descriptors, and on Windows `copy2` by a system call."""
    library: Any = shutil
    assign(library, "_use_fd_functions", False)
    if hasattr(library, "_rmtree_impl"):
        assign(library, "_rmtree_impl", library._rmtree_unsafe)
    if windows := getattr(library, "_winapi", None):  # from Python 3.12
        calls = {name: each for name, each in vars(windows).items() if name != "CopyFile2"}
        assign(library, "_winapi", SimpleNamespace(**calls))


def _rebind_pathlib(pathlib: Any) -> None:
    """Python 3.10's keeps the functions that `os` had when it was imported."""
    for name in ("stat", "listdir", "scandir", "chmod", "mkdir", "unlink", "link", "rmdir", "rename", "replace"):
        assign(pathlib._NormalAccessor, name, staticmethod(getattr(os, name)))
    assign(pathlib._NormalAccessor, "open", staticmethod(io.open))


def _refusal(what: str) -> PermissionError:
    error = PermissionError(errno.EPERM, f"cudamedic cannot hold back {what} here: `--keep-writes` lets it run")
    setattr(error, BLAME, True)
    return error

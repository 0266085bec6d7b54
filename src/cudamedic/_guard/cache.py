"""cudamedic's own cache, of downloads and of writes that were set aside. What was used longest ago makes room."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .._core.errors import MisuseError
from .._core.sizes import parse_size
from .layers import remove_tree

LIMIT_VARIABLE = "CUDAMEDIC_CACHE_LIMIT"
_DEFAULT_LIMIT = "5GiB"
_PARTIAL = ".partial-"
_PARTIAL_IS_ABANDONED_SECONDS = 24 * 3600


def user_cache(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("XDG_CACHE_HOME") or Path(environment.get("HOME") or Path.home(), ".cache")).resolve()


class Cache:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.folder = user_cache(environment) / "cudamedic" / "rehearsals"
        limit = environment.get(LIMIT_VARIABLE, "").strip() or _DEFAULT_LIMIT
        try:
            self._limit_bytes = 0 if limit == "0" else parse_size(limit)
        except MisuseError:
            raise MisuseError(f"{LIMIT_VARIABLE} must be a size such as {_DEFAULT_LIMIT}, or 0: {limit!r}") from None

    def add(self, name: str, size_bytes: int, write: Callable[[Path], object]) -> bool:
        """Has `write` make a file or a folder, which appears whole or not at all. Returns whether it is there now."""
        entry = self.folder / name
        with contextlib.suppress(OSError):
            if entry.exists():
                os.utime(entry)
            elif self._make_room(size_bytes):
                with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=self.folder) as partial:
                    write(Path(partial, name))
                    os.utime(Path(partial, name))
                    os.rename(Path(partial, name), entry)
        return entry.exists()

    def _make_room(self, size_bytes: int) -> bool:
        if size_bytes >= self._limit_bytes:
            return False
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        used_bytes = size_bytes
        for entry in sorted(self.folder.iterdir(), key=lambda each: each.lstat().st_mtime, reverse=True):
            if entry.name.startswith(_PARTIAL):
                if time.time() - entry.lstat().st_mtime > _PARTIAL_IS_ABANDONED_SECONDS:
                    remove_tree(entry)
                continue
            used_bytes += sum(each.lstat().st_size for each in [entry, *entry.rglob("*")])
            if used_bytes > self._limit_bytes:
                remove_tree(entry) if entry.is_dir() else entry.unlink()
        return shutil.disk_usage(self.folder).free > 2 * size_bytes  # the real run may need as much again

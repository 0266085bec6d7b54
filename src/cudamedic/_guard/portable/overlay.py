"""Where a path of the job's really lies. The state is all on disk, so that the job's processes share it.

A file that the job has written lies under `files`, at its full path. One that it has deleted, or renamed away, has an
empty marker under `deleted`. A marker on a folder hides all that the user has in it.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator


class Overlay:
    """Its methods take real, absolute paths, and must run with the hooks off."""

    def __init__(self, folder: str, free_folders: Iterable[str] = ()) -> None:
        self._files = os.path.join(folder, "files")
        self._deleted = os.path.join(folder, "deleted")
        self._free = tuple(os.path.normcase(os.path.join(os.path.realpath(each), "")) for each in free_folders)

    def make(self) -> None:
        os.makedirs(self._files)
        os.makedirs(self._deleted)

    def is_free(self, path: str) -> bool:
        """Whether writes there are real."""
        return os.path.normcase(os.path.join(path, "")).startswith(self._free)

    def upper(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._files, drive.replace(":", "").strip(os.sep), rest.lstrip(os.sep))

    def _marker(self, path: str) -> str:
        return os.path.join(self._deleted, hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:32])

    def _shows_users(self, path: str) -> bool:
        markers = os.listdir(self._deleted)
        while markers:
            if os.path.basename(self._marker(path)) in markers:
                return False
            path, name = os.path.split(path)
            if not name:
                break
        return True

    def to_read(self, path: str) -> str:
        """A folder that the user has is read there, so that the names in it keep their meaning."""
        upper = self.upper(path)
        if not self._shows_users(path):
            return upper
        return upper if os.path.lexists(upper) and not os.path.isdir(path) else path

    def to_write(self, path: str, *, keeps_contents: bool) -> str:
        """It fails as writing to `path` would."""
        upper, current = self.upper(path), self.to_read(path)
        parent = self.to_read(os.path.dirname(path))
        if not os.path.isdir(parent):
            raise _error(errno.ENOENT, path)
        if os.path.isdir(current):
            return current  # where the call fails in its own words
        if not os.access(current if os.path.exists(current) else parent, os.W_OK):
            raise _error(errno.EACCES, path)
        os.makedirs(os.path.dirname(upper), exist_ok=True)
        if current != upper and keeps_contents and os.path.exists(current):
            shutil.copy2(current, upper)
        return upper

    def make_folder(self, path: str) -> None:
        if os.path.lexists(self.to_read(path)):
            raise _error(errno.EEXIST, path)
        os.mkdir(self.to_write(path, keeps_contents=False))

    def entries(self, path: str) -> dict[str, str]:
        """The names in a folder, each with the folder that it really lies in."""
        upper, current = self.upper(path), self.to_read(path)
        found = dict.fromkeys(os.listdir(current), current)
        if current != upper:
            if os.listdir(self._deleted):
                found = {name: path for name in found if not os.path.exists(self._marker(os.path.join(path, name)))}
            for name in os.listdir(upper) if os.path.isdir(upper) else ():
                found[name] = os.path.dirname(self.to_read(os.path.join(path, name)))
        return found

    def remove(self, path: str, *, is_folder: bool) -> None:
        current = self.to_read(path)
        if not os.path.lexists(current):
            raise _error(errno.ENOENT, path)
        if is_folder != (os.path.isdir(current) and not os.path.islink(current)):
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self.entries(path):
            raise _error(errno.ENOTEMPTY, path)
        self._forget(path)

    def rename(self, source: str, destination: str) -> None:
        """By copying, since either may be the user's own."""
        if not os.path.lexists(self.to_read(source)):
            raise _error(errno.ENOENT, source)
        if source == destination:
            return
        is_folder = os.path.isdir(self.to_read(source))
        if os.path.lexists(self.to_read(destination)):
            self.remove(destination, is_folder=is_folder)
        target = destination if self.is_free(destination) else self.to_write(destination, keeps_contents=False)
        if is_folder:
            os.mkdir(target)
            for name in self.entries(source):
                self.rename(os.path.join(source, name), os.path.join(destination, name))
        elif self.is_free(source) or self.to_read(source) != source:
            shutil.move(self.to_read(source), target)
        else:
            shutil.copy2(source, target)
        self._forget(source)

    def _forget(self, path: str) -> None:
        own = path if self.is_free(path) else self.upper(path)
        if os.path.isdir(own):
            shutil.rmtree(own)
        elif os.path.lexists(own):
            os.remove(own)
        if os.path.lexists(path):
            with open(self._marker(path), "wb") as marker:
                marker.write(os.fsencode(path))

    def held_back(self) -> Iterator[str]:
        """The paths that the job wrote or deleted."""
        for folder, _, names in os.walk(self._files):
            for name in names:
                drive, _, rest = os.path.relpath(os.path.join(folder, name), self._files).partition(os.sep)
                yield f"{drive}:{os.sep}{rest}" if os.name == "nt" else os.path.join(os.sep, drive, rest)
        for name in os.listdir(self._deleted):
            with open(os.path.join(self._deleted, name), "rb") as marker:
                yield os.fsdecode(marker.read())


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)

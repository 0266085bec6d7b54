"""The user's files, and patched versions of them that exist only in memory until `write` is called."""

import contextlib
import io
import linecache
import os
import stat
import tempfile
import time
import tokenize
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..._core.errors import MisuseError
from ..._core.source import syntax
from ..._core.source.notebook import is_notebook, joining
from ..._core.wording import short_path
from . import diffs, notebook

_MAX_SCRIPT_BYTES = 1 << 20


class UnpatchableError(Exception):
    """The message says why, and names the file."""


@dataclass(frozen=True)
class Version:
    """Each file is known by its real path, so a link is followed and never replaced."""

    patched: Mapping[str, bytes] = field(default_factory=dict)
    originals: dict[str, bytes] = field(default_factory=dict)  # as first read; all versions of a job share it
    # A file is first read when a rehearsal has shown that it matters, so only its time tells of an edit before that.
    start_ns: int = field(default_factory=time.time_ns)

    def original(self, file: str) -> bytes:
        real = os.path.realpath(file)
        if real not in self.originals:
            try:
                with open(real, "rb") as stream:
                    self.originals[real] = stream.read()
            except OSError as error:
                raise UnpatchableError(f"cannot read {short_path(file)}: {error.strerror}") from None
        return self.originals[real]

    def data(self, file: str) -> bytes:
        return self.patched.get(os.path.realpath(file)) or self.original(file)

    def text(self, file: str) -> str:
        """A notebook's is that of all its code cells."""
        data = self.data(file)
        if is_notebook(file):
            return "".join(joining.from_bytes(file, data).lines)
        if len(data) > _MAX_SCRIPT_BYTES:
            raise UnpatchableError(f"{short_path(file)} is too large to patch: the limit is 1 MiB")
        try:
            text = data.decode(_encoding(data))
        except (SyntaxError, UnicodeError):
            raise UnpatchableError(f"{short_path(file)} is not in the encoding that it declares") from None
        if text.encode(_encoding(data)) != data:
            raise UnpatchableError(f"{short_path(file)} would not keep its bytes in its encoding")
        return text

    def with_texts(self, texts: Mapping[str, str]) -> "Version":
        encoded = {os.path.realpath(file): self._encode(file, text) for file, text in texts.items()}
        return Version({**self.patched, **encoded}, self.originals, self.start_ns)

    def _encode(self, file: str, text: str) -> bytes:
        data = self.data(file)
        if not is_notebook(file):
            return text.encode(_encoding(data))
        try:
            return notebook.edited_notebook(data, notebook.cell_edits(joining.from_bytes(file, data), text))
        except notebook.UneditableError as error:
            raise UnpatchableError(f"in {short_path(file)}, {error}") from None

    def diff_from(self, earlier: "Version") -> bytes:
        folder = diffs.base_folder(self.patched)
        pairs = sorted(self.patched.items())
        return b"".join(diffs.unified(os.path.relpath(file, folder), earlier.data(file), data) for file, data in pairs)

    def show_to_rules(self, files: Iterable[str]) -> None:
        """Have `syntax` read this version. `files` are the job's own names for the files that it ran."""
        syntax.forget()
        for file in (file for file in {*files, *self.patched} if os.path.realpath(file) in self.patched):
            if is_notebook(file):
                joining.remember(joining.from_bytes(file, self.data(file)))
            else:  # with no time of modification, `linecache` never looks at the file again
                linecache.cache[file] = (0, None, io.StringIO(self.text(file), newline=None).readlines(), file)

    def write(self) -> None:
        """No file is touched unless all can be written. Raises MisuseError."""
        staged: dict[str, str] = {}
        try:
            for file, data in self.patched.items():
                _require_writable(file)
                descriptor, staged[file] = tempfile.mkstemp(prefix=".cudamedic.", dir=os.path.dirname(file))
                _fill(descriptor, data)
                _copy_attributes(file, staged[file])
            for file in self.patched:
                was_saved = self.start_ns < os.stat(file).st_mtime_ns <= time.time_ns()
                if was_saved or Version().original(file) != self.originals[file]:
                    raise MisuseError(f"{short_path(file)} has changed since it was rehearsed: it is left as it is")
            for file, temporary in staged.items():
                os.replace(temporary, file)
        except OSError as error:
            raise MisuseError(f"cannot write {short_path(file)} ({error.strerror}): it is left as it was") from None
        except UnpatchableError as error:
            raise MisuseError(str(error)) from None
        finally:
            for temporary in staged.values():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(temporary)


def _encoding(data: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(data).readline)[0]


def _require_writable(file: str) -> None:
    """Replacing a file needs no permission of its own, and root may write anything, so the mode is asked too."""
    if not os.stat(file).st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) or not os.access(file, os.W_OK):
        raise MisuseError(f"{short_path(file)} is read-only: it is left as it was")


def _fill(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(descriptor)


def _copy_attributes(file: str, copy: str) -> None:
    status = os.stat(file)
    with contextlib.suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
        os.chown(copy, -1, status.st_gid)
        os.chown(copy, status.st_uid, -1)
    os.chmod(copy, stat.S_IMODE(status.st_mode))


def is_patchable(file: str) -> bool:
    """Code that a hub has downloaded lies in a cache, and is no more the user's than an installed package is."""
    real = os.path.realpath(file)
    return syntax.is_users_file(file) and syntax.is_users_file(real) and "/.cache/" not in real

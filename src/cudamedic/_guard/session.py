"""The launcher's side of the guard: sets one up for a job, and sums up what it held back.

It guards against accidents, not against a job that means harm. docs/guard.md lists what it cannot hold back.
"""

import os
import re
import stat
import sys
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .._errors import CannotRunError
from . import _blame, _commands, _journal, _landlock, _layers, _publish, _substitutes, _trackers
from ._journal import GUARD_VARIABLE, OVERLAY_VARIABLE
from ._rewind import SavedOverlay

LIBRARY = Path(__file__).with_name("libcudamedic_guard.so")

# A socket's path holds 107 bytes, and multiprocessing adds up to 32 to TMPDIR.
_LONGEST_TMPDIR_BYTES = 64
_BOOKKEEPING = re.compile(
    r"/__pycache__(/|$)|\.pyc$|^/dev/shm/(torch_|sem\.|psm_|nccl-|__KMP_)|/\.locks/|/\.cache/huggingface/(?!hub/)"
    r"|/CACHEDIR\.TAG$|/(models|datasets|spaces)--[^/]+/(?!snapshots/)|/\.?tmp[a-z0-9_]{8}$"
)


@dataclass(frozen=True)
class GuardSummary:
    enforced: bool  # the kernel stood behind the overlay; otherwise the guard was best effort, or off
    held_back: tuple[str, ...] = ()  # files written or deleted, as the job named them
    downloads_kept: tuple[str, ...] = ()
    uploads_refused: tuple[str, ...] = ()
    trackers_off: tuple[str, ...] = ()  # those that the job imported
    scratch_full: bool = False
    is_in_python: bool = False  # only Python's own writes were held back


def is_built() -> bool:
    return sys.platform == "linux" and LIBRARY.exists()


class Guard:
    """Guards one run of a job. `scratch` is an existing private folder, which the caller deletes after `finish`.

    With `files=False` the job's writes are real, but trackers are still off and uploads still refused.
    """

    def __init__(self, scratch: Path, *, files: bool = True) -> None:
        if files and not is_built():
            raise CannotRunError(f"the file guard is not built ({LIBRARY} is missing); reinstall cudamedic")
        self._files = files
        self._state = scratch.resolve() / "guard"
        self._abi = _landlock.version() if files else 0
        self._shm_folder: Path | None = None
        self._summary: GuardSummary | None = None
        self._substituted: set[str] = set()
        self._state.mkdir()
        (self._state / "journal").touch()
        if files:
            self._lay_out_overlay()

    def _lay_out_overlay(self) -> None:
        (self._state / "shared").touch()
        (self._state / "tmp").mkdir()
        _layers.make_tree(self._state / "upper", "/")
        if self._abi >= _landlock.USABLE_VERSION:
            (self._state / "landlock").touch()
        if OVERLAY_VARIABLE not in os.environ:  # under an outer guard, a folder made in /dev/shm would not be real
            with suppress(OSError):
                self._shm_folder, lock = _layers.claim_shm_folder()
                self._release_shm = weakref.finalize(self, _layers.release_shm_folder, self._shm_folder, lock)
        if self._shm_folder:
            _layers.make_tree(self._shm_folder / "files", _layers.SHM)
            (self._state / "shm").symlink_to(self._shm_folder / "files")
        else:
            _layers.make_tree(self._state / "shm", _layers.SHM)

        self._library = LIBRARY
        if re.search(r"[\s:]", str(LIBRARY)):  # LD_PRELOAD has no way to quote these
            self._library = self._link(LIBRARY, self._shm_folder or self._state)
            if re.search(r"[\s:]", str(self._library)):
                raise CannotRunError(f"cannot preload {LIBRARY}: set TMPDIR to a folder without spaces or colons")
        self._temporary = self._state / "tmp"
        if len(bytes(self._temporary)) > _LONGEST_TMPDIR_BYTES and self._shm_folder:
            self._temporary = self._link(self._temporary, self._shm_folder)

    @staticmethod
    def _link(target: Path, folder: Path) -> Path:
        (folder / target.name).symlink_to(target)
        return folder / target.name

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """A copy of `base` that turns the guard on. An outer guard's overlay gives way to this one, if there is one."""
        environment = {**base, GUARD_VARIABLE: str(self._state)}
        _trackers.switch_off(environment, str(self._state))
        outer_stand_ins = os.path.join(base.get(GUARD_VARIABLE, self._state), "bin") + os.pathsep
        search_path = base.get("PATH", os.defpath).replace(outer_stand_ins, "")
        if _commands.make_stand_ins(self._state / "bin", self._state, search_path):
            environment["PATH"] = f"{self._state / 'bin'}{os.pathsep}{search_path}"
        if self._files:
            preloaded = re.findall(r"[^\s:]+", base.get("LD_PRELOAD", ""))
            others = [each for each in preloaded if os.path.basename(each) != LIBRARY.name]
            # Last, because the overlay calls the kernel itself and would cut off any library behind it.
            environment["LD_PRELOAD"] = ":".join([*others, str(self._library)])
            environment[OVERLAY_VARIABLE] = str(self._state)
            environment["TMPDIR"] = str(self._temporary)
            environment["HF_XET_CACHE"] = str(self._state / "xet")  # hf_xet is Rust, and may bypass libc
        return environment

    def substitute(self, contents: Mapping[str, bytes]) -> None:
        """Show the job these contents in place of the files' own, until `finish` or `rewind`."""
        self._substituted = set(map(os.path.realpath, contents))
        _substitutes.lay(self._state, contents)

    def restrict(self) -> None:
        """Call in the forked child, just before exec. It cannot be undone."""
        if self._abi >= _landlock.USABLE_VERSION:
            _landlock.restrict([str(each) for each in (self._state.parent, self._shm_folder) if each], self._abi)

    def finish(self) -> GuardSummary:
        """Call once all the job's processes are dead. Publishes the downloads and frees the job's shared memory."""
        if self._summary is None:
            try:
                self._summary = self._sum_up()
            finally:
                if self._shm_folder:
                    self._release_shm()
        return self._summary

    def save(self) -> None:
        """Remember the job's files as they are now, for `rewind`. The job must be at rest."""
        self._trackers_at_save = self._sum_up().trackers_off
        self._saved = SavedOverlay(self._state)

    def rewind(self) -> GuardSummary:
        """Like `finish`, but the job's files go back to what `save` found, and the guard stays for another run."""
        summary = self._sum_up()
        self._saved.restore()
        return replace(summary, trackers_off=_unique((*self._trackers_at_save, *summary.trackers_off)))

    def _sum_up(self) -> GuardSummary:
        records = _journal.read(str(self._state))
        uploads = _unique(record.text for record in records if record.kind == _journal.UPLOAD)
        trackers = _unique(record.text for record in records if record.kind == _journal.TRACKER)
        was_full = _blame.is_full(str(self._state))
        if not self._files:
            return GuardSummary(enforced=False, uploads_refused=uploads, trackers_off=trackers, scratch_full=was_full)

        changes = [
            *_layers.changes(str(self._state / "upper"), "/"),
            *_layers.changes(str(self._state / "shm"), _layers.SHM),
        ]
        with open(self._state / "shared", "rb") as shared:
            was_full |= shared.read(1) == b"\1"
        downloads = _publish.find_downloads(records)
        kept = _publish.publish(
            each for each in changes if _publish.is_download(each, downloads) and "/__pycache__" not in each.path
        )
        not_held = {*kept, *self._substituted}
        held = [each.path for each in changes if _is_file(each) and each.path not in not_held]
        spellings = {record.path: record.text for record in reversed(records) if record.path and record.text}
        return GuardSummary(
            enforced=self._abi >= _landlock.COMPLETE_VERSION,
            held_back=_as_the_job_named(held, spellings),
            downloads_kept=_as_the_job_named(kept, spellings),
            uploads_refused=uploads,
            trackers_off=trackers,
            scratch_full=was_full,
        )


def _unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _is_file(change: _layers.Change) -> bool:
    return stat.S_ISREG(change.status.st_mode) or stat.S_ISLNK(change.status.st_mode)


def _as_the_job_named(paths: Iterable[str], spellings: Mapping[str, str]) -> tuple[str, ...]:
    def name(path: str) -> str:
        if path in spellings or path == "/":
            return spellings.get(path, path)
        folder, last = os.path.split(path)  # it was reached through a descriptor, or its folder was renamed
        return os.path.join(name(folder), last)

    return _unique(name(path) for path in paths if not _BOOKKEEPING.search(path))

"""Keeps one process's facts in a file, fresh enough to report from if the process is killed."""

import _thread
import contextlib
import dataclasses
import faulthandler
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from ..._core.facts import Limit, Process
from ..._core.facts.limits import LimitKind
from ..._core.import_hooks import when_imported
from ..._core.patching import replace
from ..._core.source import syntax
from . import frames, threads

_HEARTBEAT_SECONDS = 0.5
_MAX_LIMITS = 20  # of each kind
_exit = os._exit  # as it is before our own hook is put on it


class Recorder:
    def __init__(self, folder: str) -> None:
        """With no `folder`, the facts are kept in memory alone."""
        self._folder = folder
        self.collectors: list[Callable[[], dict[str, Any]]] = []  # each gives fields of `Process` that keep changing
        self.before_ending: list[Callable[[], None]] = []
        self._start_afresh()
        if folder and hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.facts = Process(os.getpid())
        self.lock = threading.RLock()
        self._has_heartbeat = False
        self._is_worth_saving = False  # a loader's workers, which are many, mostly have nothing to say

    def record(self, **fields: Any) -> None:
        with self.lock:
            self._is_worth_saving = True
            self.facts = dataclasses.replace(self.facts, **fields)
            self.save()

    def record_limit(self, kind: LimitKind, name: str) -> None:
        limits = self.facts.limits
        if sum(limit.kind == kind for limit in limits) < _MAX_LIMITS and not any(
            limit.name == name for limit in limits
        ):
            self.record(limits=(*limits, Limit(kind, name, frames.here())))

    def save(self) -> None:
        with self.lock:
            if not self._is_worth_saving:
                return
            fields = {name: value for collect in self.collectors for name, value in collect().items()}
            if line := threads.users_line(threads.main_stack()):
                fields["place"] = syntax.place(*line)
            self.facts = dataclasses.replace(self.facts, **fields)
            if not self._folder:
                return
            path = os.path.join(self._folder, str(self.facts.pid))
            with contextlib.suppress(OSError):  # on a full disk the launcher finds no ending, and says so
                with open(f"{path}.new", "w", encoding="utf-8") as file:
                    file.write(json.dumps(self.facts, default=vars))
                os.replace(f"{path}.new", f"{path}.json")

    def start_heartbeat(self) -> None:
        """A bare thread, which `threading.enumerate` does not show and the interpreter does not wait for."""
        if not self._has_heartbeat:
            self._has_heartbeat = True
            _thread.start_new_thread(self._beat, ())

    def _beat(self) -> None:
        while not self.facts.has_ended:
            time.sleep(_HEARTBEAT_SECONDS)
            with contextlib.suppress(RuntimeError):  # the job changed a collection while it was being read
                self.save()

    def log_crashes(self) -> None:
        with contextlib.suppress(OSError):
            log = os.open(os.path.join(self._folder, "crashes"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            faulthandler.enable(log)
            when_imported("torch.utils.data._utils.signal_handling", lambda module: _log_workers_too(module, log))

    def end(self) -> None:
        if self._is_worth_saving and not self.facts.has_ended:
            self.complete()
            self.record(has_ended=True)

    def complete(self) -> None:
        """Add the facts that cost too much to keep fresh. It may be called more than once."""
        for prepare in self.before_ending:
            prepare()

    def exit(self, code: int) -> NoReturn:
        """End the process here. No exception is raised, since the job might catch it."""
        self.end()
        flush_output()
        _exit(code)


def _log_workers_too(signal_handling: Any, log: int) -> None:
    """A loader's worker sets handlers of its own. `faulthandler` goes on top of them, and passes the signal on."""

    def set_both(set_handlers: Callable[[], None]) -> None:
        faulthandler.disable()
        set_handlers()
        with contextlib.suppress(OSError, ValueError):
            faulthandler.enable(log)

    replace(signal_handling, "_set_worker_signal_handlers", set_both)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]

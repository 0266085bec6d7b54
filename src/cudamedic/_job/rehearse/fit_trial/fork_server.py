"""Imports the job's libraries once, and then forks a process for each trial. `forking.py` is the other end.

An order is a line of JSON. A reply is one integer: `READY`, and then for each trial its process id and its exit code.
A server that cannot fork safely ends with no reply.
"""

import atexit
import gc
import json
import os
import posix
import signal
import struct
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ...._core.facts import restore
from ...._core.facts.trials import TrialSettings
from ...._core.import_hooks import when_imported
from ...._core.source import syntax
from ...probe.recorder import flush_output
from ...virtual_gpu.driver import VirtualDriver
from .preload import Preloader

READY = 0
# Makes `torch.cuda.is_available()` ask NVML, which does not start CUDA.
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Server:
    def __init__(self, pipes: str, on_ready: Callable[[], None], on_fork: Callable[[TrialSettings], None]) -> None:
        self._orders, self._replies = map(int, pipes.split(","))
        self._on_ready = on_ready
        self._on_fork = on_fork
        self._torch_threads = 0
        self._is_trial = False

    def start(self, main: Callable[[], None]) -> None:
        """Runs `main`, the job's script or module, in each trial's process."""
        self._preload()
        order = self._serve()
        self._is_trial = True
        arguments = order["command"]
        sys.argv[1:] = arguments[len(arguments) - len(sys.argv) + 1 :]
        if order["is_silent"]:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            for descriptor in (1, 2):
                os.dup2(nowhere, descriptor)
        if self._torch_threads:
            sys.modules["torch"].set_num_threads(self._torch_threads)
        self._on_fork(restore(TrialSettings, order["settings"]))
        try:
            main()
        except SystemExit as leaving:
            if not isinstance(leaving.code, int):
                raise
            _leave(leaving.code)
        _leave(0)

    def _preload(self) -> None:
        is_ours = _NVML_CHECK not in os.environ
        os.environ.setdefault(_NVML_CHECK, "1")
        when_imported("torch", self._keep_to_one_thread)
        is_module = sys.argv[0] == "-m"
        preloader = Preloader()
        preloader.preload(None if is_module else sys.argv[0], sys.orig_argv[-len(sys.argv)] if is_module else None)
        if is_ours:
            del os.environ[_NVML_CHECK]
        if preloader.has_broken_import or not _can_fork():
            posix._exit(0)
        self._on_ready()
        flush_output()
        syntax.forget()  # a trial may be given other files in the place of the user's
        gc.freeze()  # or each trial's collector would touch, and so copy, every page

    def _keep_to_one_thread(self, torch: Any) -> None:
        """OpenMP hangs in a child whose parent has used its threads."""
        if not self._is_trial:  # which may have had to import torch itself
            self._torch_threads = torch.get_num_threads()
            torch.set_num_threads(1)

    def _serve(self) -> dict[str, Any]:
        """Returns only in a trial's process, with its order."""
        handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS}
        with open(self._orders, "rb") as orders, open(self._replies, "wb", buffering=0) as replies:
            replies.write(struct.pack("i", READY))
            for line in orders:
                if (pid := _fork()) == 0:
                    for number, handler in handlers.items():
                        signal.signal(number, handler)
                    return json.loads(line)
                replies.write(struct.pack("i", pid))
                replies.write(struct.pack("i", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        posix._exit(0)


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the threads of BLAS, which starts them again
        return os.fork()


def _can_fork() -> bool:
    """Neither a thread nor CUDA survives a fork, and only a child can tell whether torch counts CUDA as started."""
    if threading.active_count() > 1 or VirtualDriver().visible():
        return False
    if (pid := _fork()) == 0:
        posix._exit("torch" in sys.modules and sys.modules["torch"].cuda._is_in_bad_fork())
    return os.waitpid(pid, 0)[1] == 0


def _leave(code: int) -> NoReturn:
    """End as the interpreter would, but without taking its modules apart, which takes seconds."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit.unregister(weakref.finalize._exitfunc)  # type: ignore[attr-defined]  # it unregisters every kernel
    atexit._run_exitfuncs()
    flush_output()
    posix._exit(code)

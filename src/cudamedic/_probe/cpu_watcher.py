"""The watcher of a job whose CUDA calls are sent to the CPU. It knows nothing of memory, nor of other ranks."""

import dataclasses
import os
from typing import Any

from .. import _facts
from .._cpu import job as on_cpu
from .._cpu.executor import Executor
from .._cpu.runtime import Runtime
from .._tracebacks import is_ours
from . import frames
from .meter import Meter
from .recorder import Recorder, flush_output
from .watcher import Watcher


class CpuWatcher(Watcher):
    executor: Executor

    def __init__(self, settings: _facts.ProbeSettings, recorder: Recorder, meter: Meter) -> None:
        self._runtime = Runtime(settings.gpus)
        super().__init__(settings, recorder, meter, self._runtime)
        self._pid = os.getpid()

    def install(self) -> None:
        self.executor = Executor(self, skips_heavy_values=self._settings.skips_heavy_values)
        on_cpu.install(self.executor, self._runtime, self._meter.accords.forbid_cuts)
        super().install()

    def inspect(
        self, error: BaseException, positions: list[frames.Position], failure: _facts.Failure
    ) -> _facts.Failure:
        """Here the job's own CPU operators pass through our frames too, which must not hide who called them."""
        callers = [frame for frame, _ in positions if not is_ours(frame.f_code.co_filename)]
        if callers and callers[-1].f_globals.get("__name__") == "torch._ops":
            callers.pop()
        failure = dataclasses.replace(failure, package=frames.package(callers[-1])) if callers else failure
        return super().inspect(error, positions, failure)

    def _collect(self) -> dict[str, Any]:
        # A forked worker has only inherited its parent's figures.
        return super()._collect() if os.getpid() == self._pid else {}

    def _is_first_use(self, cuda_index: int) -> bool:
        if self._meter.first_use_time is not None or os.getpid() != self._pid:
            return False
        if os.environ.get("RANK", "0") == "0":
            flush_output()
            os.write(2, b"cudamedic: CUDA calls run on the CPU here, so placement and memory are not checked\n")
        return True

"""The listener of a job whose CUDA calls are sent to the CPU. It knows nothing of memory, nor of other ranks."""

import dataclasses
import os
from typing import Any

from ..._core import facts
from ..._core.tracebacks import is_ours
from ..cpu_fallback import install as on_cpu
from ..cpu_fallback.executor import CpuExecutor
from ..cpu_fallback.runtime import Runtime
from ..probe import frames
from ..probe.loops.iterators import Loops
from ..probe.recorder import Recorder, flush_output
from ..probe.work_meter import Peers
from .listener import RehearsalListener


class CpuListener(RehearsalListener):
    executor: CpuExecutor

    def __init__(self, settings: facts.ProbeSettings, recorder: Recorder, loops: Loops) -> None:
        self._runtime = Runtime(settings.gpus)
        super().__init__(settings, recorder, loops, self._runtime)
        self._pid = os.getpid()

    def install(self) -> None:
        self.executor = CpuExecutor(self, skips_heavy_values=self._settings.skips_heavy_values)
        on_cpu.install(self.executor, self._runtime, self._note_peers)
        super().install()

    def _note_peers(self) -> None:
        self._meter.peers = Peers(None, 0, 0)

    def inspect(self, error: BaseException, positions: list[frames.Position], failure: facts.Failure) -> facts.Failure:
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
        if self._meter.has_used_gpu or os.getpid() != self._pid:
            return False
        if os.environ.get("RANK", "0") == "0":
            flush_output()
            os.write(2, b"cudamedic: CUDA calls run on the CPU here, so placement and memory are not checked\n")
        return True

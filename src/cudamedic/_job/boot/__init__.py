"""The entry point inside a job's processes. Each part starts only if the launcher set its variable.

All that is imported from here runs in the job's interpreter, under the name `_cudamedic`. It may use the standard
library and torch alone, and must import its siblings relatively.
"""

import os
from typing import Any

from ..._core.import_hooks import when_imported
from ..._core.source import notebook
from .. import extensions, integrations
from ..probe.failures.exit_hooks import hide_from_excepthook


def start() -> None:
    if notebook.being_run():  # first, since it stands in for Python's own printer
        from ..notebook import tracebacks

        tracebacks.install()
    if "CUDAMEDIC_GUARD" in os.environ:
        from ..._guard import job as guard

        guard.install()
    if "CUDAMEDIC_MACHINE" in os.environ or "CUDAMEDIC_PROBE" in os.environ:
        hide_from_excepthook()
        if "CUDAMEDIC_PROBE" in os.environ:
            from ..rehearse import install as probe

            probe.install(os.environ["CUDAMEDIC_PROBE"])
        else:
            when_imported("torch", _lend_gpus)
        integrations.start()
    if "CUDAMEDIC_WATCH" in os.environ and "CUDAMEDIC_PROBE" not in os.environ:
        from ..watch import install as watch_probe

        watch_probe.install(os.environ["CUDAMEDIC_WATCH"])


def _lend_gpus(torch: Any) -> None:
    from .. import selftest
    from ..operators.support import why_unsupported

    if reason := why_unsupported(torch) or selftest.judge(torch).refusal:
        os.write(2, f"cudamedic: no virtual GPU in this process: {reason}\n".encode())
        return
    from ..virtual_gpu import install
    from ..virtual_gpu.executor import Listener

    extensions.executor = install.install(Listener(), skips_heavy_values=False)

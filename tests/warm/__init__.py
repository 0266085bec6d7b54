"""Saves a test the seconds that its job would spend importing torch.

The command runs as it always does, and starts the job's Python. If the script begins by importing torch, the
`sitecustomize` in `site/` then hands it to a fork of `server.py`, which has imported torch already, and waits for it.

The fork has the job's environment, folder and descriptors, the driver, the file overlay and the probe. It is not the
launcher's descendant, Landlock does not hold it, Dynamo was imported before the probe, and the interpreter is not torn
down at the end. Tests of such things pass `is_cold=True`. CUDAMEDIC_COLD_TESTS=1 makes all tests cold.
"""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from cudamedic._core.hardware.machine import driver_environment, parse_machine
from cudamedic._guard.session import LIBRARY

HERE = Path(__file__).parent


@functools.cache
def variables():
    """Those that lead a job to this process's server, which ends when this process does."""
    if os.environ.get("CUDAMEDIC_COLD_TESTS"):
        return {}
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    environment = driver_environment(parse_machine("t4"), folder, {**os.environ, "OMP_NUM_THREADS": "1"})
    unguarded = environment["LD_PRELOAD"]
    environment["LD_PRELOAD"] += f":{LIBRARY}"  # it does nothing until it is given an overlay
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        # With -c its frames have no file, so the probe does not take them for the job's.
        line = [sys.executable, "-c", (HERE / "server.py").read_text(), str(listener.fileno())]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        atexit.register(subprocess.Popen(line, env=environment, pass_fds=[listener.fileno()], **pipes).communicate)
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE / "site"), os.environ.get("PYTHONPATH")])),
            "WARM_SERVER": listener.getsockname(),
            "WARM_PYTHON": sys.executable,
            "WARM_PRELOADS": f"{unguarded}\n{environment['LD_PRELOAD']}",
        }

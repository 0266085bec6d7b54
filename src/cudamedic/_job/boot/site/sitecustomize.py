"""Starts cudamedic in every Python process of a job. The launcher puts this folder first on PYTHONPATH.

The job's interpreter may lack cudamedic, or hold another version of it, so the package is loaded from beside this
file under a private name. The job may also start an old Python, so this file keeps to syntax that all of them read.
"""

import os
import sys


def _give_up(reason):  # type: (str) -> None
    """Python would run the job all the same: unguarded, and on GPUs that compute nothing. Only a real run may go on."""
    try:
        sys.stderr.write("cudamedic: cannot start in " + sys.executable + ": " + reason + "\n")
        sys.stderr.flush()
        if "CUDAMEDIC_PROBE" in os.environ:
            facts = __import__("json").loads(os.environ["CUDAMEDIC_PROBE"])["folder"]
            with open(os.path.join(facts, "start-failure"), "wb") as note:  # for _collect/launch/host_problems.py
                note.write(reason.encode("utf-8", "replace"))
    finally:
        if "CUDAMEDIC_PROBE" in os.environ or "CUDAMEDIC_WATCH" not in os.environ:
            os._exit(3)


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036
        package = type(sys)("_cudamedic")
        package.__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(here)))]
        sys.modules[package.__name__] = package
        try:
            __import__("_cudamedic._job.boot", fromlist=["start"]).start()
        except Exception as error:
            _give_up(repr(error))

    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides, if there is one
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()

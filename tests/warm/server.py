"""Imports torch when it is first needed, and forks a process for each script that it is handed."""

import atexit
import contextlib
import fcntl
import gc
import json
import os
import pkgutil
import posix
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import types
import weakref
from unittest import mock

POLL_SECONDS = 0.01
FIRST_SPARE_DESCRIPTOR = 200


def import_torch():
    gc.disable()
    import torch

    # The driver reads its machine when it is first asked for a GPU, which must be in the fork.
    with mock.patch.object(torch._C, "_cuda_getDeviceCount", return_value=0):
        import torch._dynamo
    gc.freeze()  # or each fork's collector would touch, and so copy, every page
    gc.enable()


def serve(listener):
    """Returns only in a fork, with its client. The server ends with its standard input."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if "torch" not in sys.modules:
            import_torch()
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            return client
        client.close()
        os.waitpid(-1, os.WNOHANG)  # for an earlier one
    os._exit(0)


def follow(client, job):
    """Pass on the client's signals, and tell it the exit code. If it is killed, so is the job."""
    while not (ended := os.waitpid(job, os.WNOHANG))[0]:
        if select.select([client], [], [], POLL_SECONDS)[0]:
            os.kill(job, (client.recv(1) or [signal.SIGKILL])[0])
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job, signal.SIGKILL)
    with contextlib.suppress(BrokenPipeError):
        client.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))
    os._exit(0)


def take_descriptors(received, numbers):
    spares = [fcntl.fcntl(each, fcntl.F_DUPFD, FIRST_SPARE_DESCRIPTOR) for each in received]
    for each in received:
        os.close(each)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)


def run_script(script):
    main = sys.modules["__main__"]
    main.__file__ = script
    with open(script, "rb") as source:
        exec(compile(source.read(), script, "exec"), vars(main))


def start_script():
    """As Python does: `sitecustomize`, then the path hooks, of which the probe's claims the script, then runpy."""
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[:1] = os.environ["PYTHONPATH"].split(os.pathsep)
    __import__("sitecustomize")
    script = os.path.join(os.getcwd(), sys.argv[0])
    if pkgutil.get_importer(script) is None:
        sys.path.insert(0, os.path.dirname(script))
        run_script(script)
    else:
        sys.path.insert(0, script)
        runpy._run_module_as_main("__main__", False)


def leave(code):
    """As Python does, less the second that it spends on taking torch apart."""
    threading._shutdown()
    atexit.unregister(weakref.finalize._exitfunc)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    posix._exit(code)


def main():
    client = serve(socket.socket(fileno=int(sys.argv[1])))
    received = socket.recv_fds(client, 1, 64)[1]
    with client.makefile("rb", buffering=0) as order:
        sys.argv[:], sys.orig_argv[:], folder, environment, numbers = json.loads(order.readline())
    if job := os.fork():
        follow(client, job)
    client.close()
    os.setsid()
    take_descriptors(received, numbers)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=sys.orig_argv[1] == "-u")
    tempfile.tempdir = None
    sys.modules.pop("sitecustomize", None)
    try:
        start_script()
    except SystemExit as leaving:
        if not isinstance(leaving.code, int):
            raise
        leave(leaving.code)
    leave(0)


main()

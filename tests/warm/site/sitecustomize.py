"""Hands the script to the warm server, passes signals on to it, and ends as it ends."""

import os
import sys


def suits_server():
    if "WARM_SERVER" not in os.environ or sys.executable != os.environ["WARM_PYTHON"]:
        return False
    has_libraries = os.environ.get("LD_PRELOAD") in os.environ["WARM_PRELOADS"].split("\n")
    is_plain = sys.orig_argv[1:] in (sys.argv, ["-u", *sys.argv])
    return has_libraries and is_plain and os.path.isfile(sys.argv[0]) and begins_with_torch(sys.argv[0])


def begins_with_torch(script):
    """Whether only a docstring and imports that know nothing of torch come before `import torch`."""
    import re

    with open(script, errors="replace") as source:
        start = re.match(r'(?:"""[^"]*"""\n)?((?:\n|(?:import|from) .*\n)*?)import torch\n', source.read())
    return start and set(re.findall(r"^\w+ (\w+)", start[1], re.MULTILINE)) <= {*sys.stdlib_module_names, "psutil"}


def inherited_descriptors():
    listed = [int(name) for name in os.listdir("/proc/self/fd")]
    return [each for each in listed if os.path.lexists(f"/proc/self/fd/{each}") and os.get_inheritable(each)]


def hand_over():
    import contextlib
    import json
    import posix
    import signal
    import socket

    with open("/proc/self/environ", "rb") as original:  # the probe has changed `os.environ` by now
        environment = dict(os.fsdecode(entry).split("=", 1) for entry in original.read().split(b"\0") if entry)
    descriptors = inherited_descriptors()
    server = socket.socket(socket.AF_UNIX)
    gate = sys.modules.get("_cudamedic._guard.network.gate")
    with gate.admitted() if gate else contextlib.nullcontext():
        server.connect(environment.pop("WARM_SERVER"))
    socket.send_fds(server, [b"\0"], descriptors)
    server.sendall(json.dumps([sys.argv, sys.orig_argv, os.getcwd(), environment, descriptors]).encode() + b"\n")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: server.send(bytes([number])))
    exit_code = int(server.recv(16))
    if exit_code < 0:
        if exit_code != -signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    posix._exit(exit_code)


if suits_server():
    hand_over()

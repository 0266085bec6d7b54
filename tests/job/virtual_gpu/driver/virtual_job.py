"""Runs test bodies under the bare driver, with no executor.

Importing torch takes seconds, so one server imports it, leaves CUDA alone, and forks a child for each test.
"""

import json
import os
import runpy
import subprocess
import sys
import traceback

from product import ROOT

from cudamedic._core.hardware.machine import driver_environment, parse_machine
from cudamedic._job.virtual_gpu.driver import VirtualDriver


def environment(scratch, gpu="t4", busy=(), **options):
    base = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "PYTORCH_"))}
    return driver_environment(parse_machine(gpu, busy), scratch, base, **options)


def run_python(code, env, *args):
    return subprocess.run([sys.executable, "-c", code, *args], env=env, capture_output=True, text=True, timeout=120)


class RecordingDriver(VirtualDriver):
    """An attached driver that keeps what its callback heard."""

    def __init__(self):
        super().__init__()
        self.limits = []
        self.attach(lambda kind, name: self.limits.append((kind, name)))

    def flags_of(self, action):
        self.enter()
        try:
            action()
        finally:
            flags = self.leave()
        return flags


def on_gpu(gpu, busy=(), **options):
    """Turns `body(driver)` into a test that runs in a fresh process on this machine."""

    def decorate(body):
        def test(server, tmp_path):
            server.run(body, environment(tmp_path, gpu, busy, **options), tmp_path / "output")

        test.body = body
        return test

    return decorate


def in_child(action):
    """The result of `action()` in a forked child."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(writer, json.dumps(action()).encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        result = pipe.read()
    os.waitpid(pid, 0)
    return json.loads(result)


class Server:
    def __init__(self, scratch):
        self._process = subprocess.Popen(
            [sys.executable, "-m", "job.virtual_gpu.driver.virtual_job"],
            env={**environment(scratch), "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, body, env, output):
        request = [body.__code__.co_filename, body.__name__, env, str(output)]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        code = int(self._process.stdout.readline())
        assert code == 0, output.read_text()

    def close(self):
        self._process.communicate(timeout=60)


def _run_body(file, name, env, output):
    descriptor = os.open(output, os.O_WRONLY | os.O_CREAT)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.environ.update(env)
    try:
        runpy.run_path(file)[name].body(RecordingDriver())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _serve():
    import pytest  # noqa: F401
    import torch  # noqa: F401

    for line in sys.stdin:
        if os.fork() == 0:
            _run_body(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)


if __name__ == "__main__":
    _serve()

"""How the driver gets into a process. None of these imports torch."""

import shutil
import subprocess
import sys

import pytest
from job.virtual_gpu.driver.virtual_job import environment, run_python

from cudamedic._core.errors import CannotRunError
from cudamedic._core.hardware import machine
from cudamedic._core.hardware.machine import driver_environment, parse_machine

DESCRIBE = "from cudamedic._collect.machine.as_virtual import local_machine; print(local_machine().describe())"


def test_other_programs_are_not_disturbed(tmp_path):
    result = subprocess.run(["sh", "-c", "echo hello | cat"], env=environment(tmp_path), capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "hello\n", "")


def test_our_libraries_win_over_those_on_the_search_path(tmp_path):
    names = ["libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1", "libnvrtc.so.12", "libnvrtc.so.13"]
    for name in names:
        (tmp_path / name).write_text("loading this would fail")
    script = "import ctypes, sys; [ctypes.CDLL(name).cudamedic_attach for name in sys.argv[1:]]"
    result = run_python(script, {**environment(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}, *names)
    assert (result.returncode, result.stderr) == (0, "")


def test_without_an_executor_nothing_is_allocated_or_launched(tmp_path):
    script = """
import ctypes
cuda, out = ctypes.CDLL(None), ctypes.c_size_t()
print(cuda.cudaGetDeviceCount(ctypes.byref(out)), out.value)
print(cuda.cudaMalloc(ctypes.byref(out), ctypes.c_size_t(8)), cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1))
"""
    result = run_python(script, environment(tmp_path))
    assert result.stdout == "0 1\n800 800\n"
    (line,) = result.stderr.splitlines()
    assert line.startswith("cudamedic: this process cannot use the virtual GPU")


def test_nested_use_replaces_the_outer_machine(tmp_path):
    outer = driver_environment(parse_machine("2xt4", []), tmp_path, {"LD_PRELOAD": "libm.so.6"}, unlimited=True)
    inner = driver_environment(parse_machine("l4", []), tmp_path, outer)
    assert inner["LD_PRELOAD"] == outer["LD_PRELOAD"]
    assert inner["LD_PRELOAD"].endswith(":libm.so.6")
    assert inner["CUDAMEDIC_LEDGER"] != outer["CUDAMEDIC_LEDGER"]
    assert inner["CUDAMEDIC_UNLIMITED"] == "0"
    assert run_python(DESCRIBE, {**environment(tmp_path), **inner}).stdout == "NVIDIA L4\n"


def test_an_installation_path_with_spaces(tmp_path, monkeypatch):
    package = shutil.copytree(machine.VIRTUAL_GPU, tmp_path / "site packages")
    monkeypatch.setattr(machine, "VIRTUAL_GPU", package)
    env = environment(tmp_path)
    assert env["LD_PRELOAD"].startswith(str(tmp_path))
    assert run_python(DESCRIBE, env).stdout == "Tesla T4\n"
    with pytest.raises(CannotRunError, match="set TMPDIR"):
        environment(tmp_path / "more spaces")


def test_an_installation_without_the_library(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "VIRTUAL_GPU", tmp_path)
    with pytest.raises(CannotRunError, match="install a C compiler"):
        environment(tmp_path)


def test_the_driver_class_needs_the_library():
    script = "from cudamedic._job.virtual_gpu.driver import VirtualDriver; VirtualDriver()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "the virtual GPU driver is not loaded" in result.stderr

"""The collectors, against made-up file systems and against NVML's known surprises."""

import threading
from types import SimpleNamespace

import pynvml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from product import write

from cudamedic._collect.machine.host import read_host
from cudamedic._collect.machine.mask import confirmed, read_mask
from cudamedic._collect.machine.nvml import read_driver
from cudamedic._collect.machine.survey import read_library_path
from cudamedic._collect.machine.toolkit import read_toolkit
from cudamedic._core.facts.machine import Device, Gpu, GpuProcess
from cudamedic._core.sizes import GIB

GPUS = [Gpu(index, "T4", uuid) for index, uuid in enumerate(["GPU-aa1", "GPU-aa2", "GPU-b"])]


def shown(text):
    return read_mask({"CUDA_VISIBLE_DEVICES": text}, GPUS).nvml_indices


@pytest.mark.parametrize(
    ("texts", "indices"),
    [
        (
            ["", " ", "-1", "0,0", "all", "cuda:0", "[0,1]", '"0"', "3", "3,0", "-", "GPU-aa", "GPU-b,GPU-b", "0,7,0"],
            (),
        ),
        (["0 1", "0;1", "0,", "0,GPU-b", "0,3,1", "GPU-aa1,1", "GPU-aa1,GPU-c,GPU-b"], (0,)),
        (["0,2,-1,1", "0, 2", "0gpu,2a", "GPU-aa1,GPU-b"], (0, 2)),
        (["2,1"], (2, 1)),
        (["MIG-1234"], None),
    ],
)
def test_masks(texts, indices):
    assert {text: shown(text) for text in texts} == dict.fromkeys(texts, indices)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.text() | st.lists(st.sampled_from([*"0123,,, -+x", "GPU-", "aa", "b", "9" * 5000])).map("".join))
def test_any_mask_names_each_gpu_once_or_says_why_none(text):
    mask = read_mask({"CUDA_VISIBLE_DEVICES": text}, GPUS)
    assert len(set(mask.nvml_indices) & {0, 1, 2}) == len(mask.nvml_indices)
    assert mask.nvml_indices or mask.flaw


def test_mixed_cards_are_joined_by_uuid():
    gpus = [Gpu(0, "P400", "GPU-a"), Gpu(1, "H100", "GPU-b")]
    guess = read_mask({"CUDA_VISIBLE_DEVICES": "0"}, gpus)
    seen = confirmed(guess, gpus, [Device(0, "H100", (9, 0), "GPU-b")])
    assert [(mask.nvml_indices, mask.order_is_certain) for mask in (guess, seen)] == [((0,), False), ((1,), True)]


def refuse(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture
def nvml(monkeypatch):
    """A library of one GPU that supports no query, until the test answers some."""

    def answer(**functions):
        for name, function in functions.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", function, raising=False)

    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", refuse(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND))
    answer(Init=lambda: None, DeviceGetCount=lambda: 1, DeviceGetHandleByIndex=lambda _: object())
    return answer


def test_what_nvml_cannot_say_is_unknown(nvml):
    nvml(DeviceGetName=lambda _: b"\xff".decode())
    driver = read_driver()
    assert (driver.state, driver.version, driver.cuda, driver.gpus) == ("working", None, None, (Gpu(0),))


def test_an_old_driver_with_garbled_lists(nvml):
    def processes(*pairs):
        return lambda _: [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in pairs]

    def memory(_, version=None):
        return refuse(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)() if version else SimpleNamespace(total=8 * GIB, free=GIB)

    nvml(
        SystemGetDriverVersion=lambda: b"535.54.03",
        DeviceGetMemoryInfo=memory,
        DeviceGetComputeRunningProcesses_v2=processes((5, 2 * GIB), (0, GIB), (6, 1 << 60)),
        DeviceGetGraphicsRunningProcesses=processes((5, GIB), (9, None)),
    )
    driver = read_driver()
    assert (driver.version, driver.cuda, driver.gpus[0].held_bytes) == ("535.54.03", (12, 2), 7 * GIB)
    assert driver.gpus[0].holders == (
        GpuProcess(5, 2 * GIB),
        GpuProcess(9, None, is_compute=False),
        GpuProcess(6, None),
    )


@pytest.mark.parametrize(("code", "state"), [(9, "not loaded"), (12, "no library"), (18, "mismatch"), (999, "failed")])
def test_nvml_that_will_not_start(nvml, code, state):
    nvml(Init=refuse(code))
    assert read_driver().state == state


def test_a_lost_gpu(nvml):
    nvml(DeviceGetHandleByIndex=refuse(pynvml.NVML_ERROR_GPU_IS_LOST))
    assert read_driver().gpus == (Gpu(0, error="GPU is lost"),)


def test_nvml_that_hangs(nvml):
    release, before = threading.Event(), set(threading.enumerate())
    nvml(Init=release.wait)
    assert read_driver(0.01).state == "hung"
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used", "cache"),
    [
        ("0::/job/step", "job", "max", "current", "inactive_file"),
        ("4:memory:/job/step", "memory/job", "limit_in_bytes", "usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_host(tmp_path, line, folder, limit, used, cache):
    files = {
        "proc/self/cgroup": line,
        f"sys/fs/cgroup/{folder}/memory.{limit}": "5000\n",
        f"sys/fs/cgroup/{folder}/memory.{used}": "4900\n",
        f"sys/fs/cgroup/{folder}/memory.stat": f"anon 1\n{cache} 300\n",
        f"sys/fs/cgroup/{folder}/step/memory.{limit}": "max\n",
        "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release",
        "proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2",
        "sys/bus/pci/devices/1/vendor": "0x10de\n",
        "sys/bus/pci/devices/1/class": "0x030200\n",
        ".dockerenv": "",
    }
    for name, text in files.items():
        write(tmp_path / name, text, "")
    host = read_host({"SLURM_JOB_ID": "9", "HF_TOKEN": "secret"}, tmp_path)
    assert (host.memory_limit_bytes, host.memory_available_bytes) == (5000, 400)
    assert (host.kernel_module_version, host.has_uvm_node, host.shm_free_bytes) == ("570.86.15", False, None)
    assert (host.is_wsl, host.is_container, host.has_slurm, host.has_nvidia_card) == (True,) * 4
    assert host.variables == {"SLURM_JOB_ID": "9"}


def test_the_toolkit_is_torchs_and_not_the_shells(tmp_path, monkeypatch):
    outputs = {
        "a/bin/nvcc": "Cuda compilation tools, release 12.4, V12.4.131",
        "b/bin/nvcc": "Cuda compilation tools, release 11.8, V11.8.89",
        "b/bin/gcc": "gcc (Ubuntu 14.2.0-4ubuntu2) 14.2.0\nCopyright (C) 2024 Free Software Foundation, Inc.",
    }
    for name, output in outputs.items():
        write(tmp_path / name, f"#!/bin/sh\necho '{output}'", "").chmod(0o755)
    write(tmp_path / "a/include/crt/host_config.h", "#if __GNUC__ > 12\n", "")
    write(tmp_path / "setup.py", "setup(name='apex', ext_modules=[CUDAExtension('amp_C')])", "")
    monkeypatch.chdir(tmp_path)
    variables = {"PATH": f"{tmp_path}/b/bin"}
    chosen = read_toolkit({**variables, "CUDA_HOME": f"{tmp_path}/a"}, "Linux")
    assert (chosen.nvcc_version, chosen.gcc_version, chosen.newest_gcc) == ((12, 4), (14, 2), 12)
    assert (chosen.shell_nvcc, chosen.project) == (f"{tmp_path}/b/bin/nvcc", "apex")
    found = read_toolkit(variables, "Linux")
    assert (found.nvcc_version, found.found_by, found.newest_gcc, found.shell_nvcc) == ((11, 8), "PATH", 11, None)


def test_only_a_fused_entry_is_called_one(tmp_path):
    write(tmp_path / "lib/libcudnn_ops.so.9", "", "")
    innocent = ["/gone/lib", "/usr/lib/wsl/gone", "/gone/lib/python3.11/site-packages", "/gone/lib64/stubs"]
    entries = [f"{tmp_path}/lib", f"/cuda/lib64{tmp_path}/lib", "/cuda/lib64//opt/gone", *innocent]
    real, *others = read_library_path({"LD_LIBRARY_PATH": ":".join(entries)})
    assert (real.libraries, real.fused) == (("libcudnn",), None)
    fused = [("/cuda/lib64", f"{tmp_path}/lib"), ("/cuda/lib64", "/opt/gone")]
    assert [folder.fused for folder in others] == fused + [None] * len(innocent)

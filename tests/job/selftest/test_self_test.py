"""A torch that was never tried must pass the self-test before it gets a verdict."""

import re
import sys
from pathlib import Path

import pytest
from product import ROOT, cudamedic, rehearse_target, write

from cudamedic._core.facts import Limit, Process
from cudamedic._core.facts.limits import LimitKind
from cudamedic._job.selftest.running import fault_in_facts
from cudamedic._job.selftest.tried import TRIED, what_is_untried

# Makes the installed torch pass for a later release, which may have changed as well.
LATER_TORCH = """
    import sys
    def change(torch):
        torch.__version__ = "2.99.0"
        {change}
    if "_cudamedic._core.import_hooks" in sys.modules:
        sys.modules["_cudamedic._core.import_hooks"]._waiting.setdefault("torch", []).insert(0, change)
"""
JOB = """
    import os
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    import torch
    print(torch.cuda.is_initialized(), torch.cuda.device_count(), os.environ["CUDA_VISIBLE_DEVICES"])
    print(torch.cuda.max_memory_reserved(), *(total - free for free, total in [torch.cuda.mem_get_info()]))
    torch.nn.Linear(4, 4).cuda()(torch.ones(4).cuda()).sum().backward()
"""


def with_later_torch(folder, change="pass"):
    write(folder / "train.py", JOB, preamble="")
    return {"PYTHONPATH": str(write(folder / "site/sitecustomize.py", LATER_TORCH.format(change=change), "").parent)}


@pytest.mark.parametrize(
    ("torch", "cuda", "python", "untried"),
    [
        *((row.torch, row.cuda, tuple(map(int, row.python.split("."))), None) for row in TRIED),
        ("2.9.0+cu126", "12.6", (3, 12), None),
        ("2.14.1.post100", "13.0", (3, 13), None),
        ("2.99.0+cu130", "13.0", (3, 12), "torch 2.99.0+cu130"),
        ("2.90.1", "13.0", (3, 12), "torch 2.90.1"),
        ("2.14.0.dev20260801+cu130", "13.0", (3, 12), "torch 2.14.0.dev20260801+cu130"),
        ("2.9.0a0+50eac81.nv25.09", "13.0", (3, 12), "torch 2.9.0a0+50eac81.nv25.09"),
        ("2.14.1+cu140", "14.0", (3, 12), "CUDA 14.0"),
        ("2.14.1+cu130", "13.0", (3, 99), "Python 3.99"),
    ],
)
def test_what_counts_as_tried(torch, cuda, python, untried):
    assert what_is_untried(torch, cuda, python) == untried


def test_the_manual_lists_what_was_tried():
    page = (ROOT / "docs" / "install.md").read_text()
    assert re.findall(r"^\| (2\.[0-9.]+) \| ([0-9.]+) \| ([0-9.]+) \|", page, re.MULTILINE) == list(TRIED)


def test_facts_that_the_probe_missed_are_a_fault():
    assert fault_in_facts(Process(1)) == "the probe did not see the training step"
    assert fault_in_facts(Process(1, whole_steps=1)) == "the probe did not see the allocator's history"
    assert "`new_kernel`" in fault_in_facts(Process(1, limits=(Limit(LimitKind.KERNEL, "new_kernel"),)))


def test_a_later_torch_that_works_gets_its_verdict_and_a_note(tmp_path):
    run = rehearse_target(tmp_path, "--gpu", "2xt4", "train.py", env=with_later_torch(tmp_path)).passed()
    assert "passed its quick self-test on torch 2.99.0" in run.notes
    assert run.printed[0] == "False 1 1"
    reserved_bytes, used_bytes = map(int, run.printed[1].split())
    [memory] = [gpu for gpu in run.report["memory"] if gpu["peak_allocated_bytes"]]
    assert (reserved_bytes, memory["gpu"]) == (0, 1)
    assert used_bytes <= memory["peak_process_bytes"] - memory["peak_reserved_bytes"]  # the context, and no more


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("del torch._C._storage_address", "_storage_address"),
        ("del torch._C._cuda_record_memory_history", "while starting: AttributeError"),
        ("torch.cuda.memory._record_memory_history = lambda *args, **kwargs: None", "the allocator's history"),
        ("torch._C._dispatch_get_registrations_for_dispatch_key = lambda key: []", "while checking operators"),
        ("torch.cuda.get_device_properties = lambda index: __import__('os').abort()", "killed by signal 6"),
    ],
)
def test_a_later_torch_that_has_changed_gets_no_verdict(tmp_path, change, fault):
    run = rehearse_target(tmp_path, "--gpu", "2xt4", "train.py", env=with_later_torch(tmp_path, change))
    run.inconclusive("failed its self-test on torch 2.99.0").inconclusive(fault)
    assert run.report["findings"] == []


@pytest.mark.slow
def test_emulate_refuses_a_torch_that_would_give_wrong_values(tmp_path):
    change = "torch._C._dispatch_get_registrations_for_dispatch_key = lambda key: []"
    done = cudamedic(
        "emulate",
        "--gpu",
        "2xt4",
        "--",
        sys.executable,
        "train.py",
        cwd=tmp_path,
        env=with_later_torch(tmp_path, change),
    )
    assert done.returncode == 1
    assert "failed its self-test" in done.stderr


@pytest.mark.slow
def test_a_jobs_processes_share_one_self_test(tmp_path):
    environment = with_later_torch(tmp_path, f"open({str(tmp_path / 'log')!r}, 'a').write(sys.argv[0] + '\\n')")
    twice = '"$0" train.py & "$0" train.py; wait'
    done = cudamedic("emulate", "--gpu", "2xt4", "--", "sh", "-c", twice, sys.executable, cwd=tmp_path, env=environment)
    assert done.stderr == ""
    started = sorted(Path(line).name for line in (tmp_path / "log").read_text().splitlines())
    assert started == ["known_job.py", "train.py", "train.py"]

"""The ring's format, the kernel's count of kills and the choice of GPUs, on plain data."""

import mmap
import signal
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudamedic._collect.watch import gpu_choice, kills
from cudamedic._collect.watch.assembling import assemble
from cudamedic._core.errors import CannotRunError
from cudamedic._core.facts import Failure, Place, Process, StackContext, index_ring
from cudamedic._core.facts.machine import Gpu, GpuProcess
from cudamedic._core.facts.ranks import Rank
from cudamedic._core.facts.run import Ending
from cudamedic._core.facts.watching import HostKill, RealRun, Watched
from cudamedic._diagnose.run.watched import diagnose


def check_of(size, high, exempt=None, file="train.py"):
    layout = "cuda:0", "int64", (size,)
    return index_ring.Check(
        1, 1, "label", "nll_loss", "", 0, high, exempt, 1, layout, None, 0, [(file, 3, "f")] * 6, None
    )


def arrive(ring, slot, values):
    struct.pack_into(f"{len(values)}q", ring, slot * index_ring.SLOT_BYTES + index_ring.HEADER_BYTES, *values)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(-3, 12), min_size=1, max_size=index_ring.VALUES_PER_SLOT),
    st.integers(0, 12),
    st.sampled_from([None, -1, 11]),
    st.sampled_from([0, 5, index_ring.SLOTS - 1]),
    st.text(max_size=900).map(lambda name: name * 4),
)
def test_a_slot_gives_back_exactly_the_values_that_are_out_of_range(values, high, exempt, slot, file):
    ring = mmap.mmap(-1, index_ring.RING_BYTES)
    index_ring.open_slot(ring, slot, check_of(len(values), high, exempt, file))
    arrive(ring, slot, values)

    bad = [position for position, value in enumerate(values) if value != exempt and not 0 <= value <= high]
    found = [
        (fact.value, fact.position, fact.count) for fact in map(index_ring.as_assertion, index_ring.breaches(ring))
    ]
    assert found == [(values[position], (position,), len(bad)) for position in bad[:1]]


def test_old_values_are_not_judged_by_the_bounds_of_a_copy_that_never_arrived():
    ring = mmap.mmap(-1, index_ring.RING_BYTES)
    index_ring.open_slot(ring, 0, check_of(2, 100))
    arrive(ring, 0, [50, 60])
    index_ring.open_slot(ring, 0, check_of(2, 5))

    assert list(index_ring.breaches(ring)) == []


def write_counts(root, in_group, on_machine):
    files = {
        "proc/self/cgroup": "0::/job\n",
        "proc/vmstat": f"pgfault 5\noom_kill {on_machine}\n",
        "sys/fs/cgroup/job/memory.events": f"oom 9\noom_kill {in_group}\n",
        "sys/fs/cgroup/job/memory.max": str(2**30),
        "sys/fs/cgroup/job/memory.current": "0",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(("counts", "confidences"), [((2, 5), ["proven"]), ((1, 5), ["likely"]), ((1, 4), [])])
def test_a_killed_rank_is_blamed_on_ram_only_if_the_kernel_counted_a_kill(tmp_path, counts, confidences):
    write_counts(tmp_path, 1, 4)
    before = kills.count(tmp_path)
    write_counts(tmp_path, *counts)
    told = "Root Cause (first observed failure):\n  exitcode : -9\n  traceback : Signal 9 (SIGKILL) received by PID 2"
    processes = [
        Process(1, failure=Failure("ChildFailedError", told, StackContext()), has_ended=True),
        Process(2, place=Place("train.py", 8), rank=Rank(1, 2), watched=Watched(peak_host_bytes=900 * 2**20)),
        Process(
            3,
            failure=Failure("RuntimeError", "Connection closed by peer", StackContext()),
            rank=Rank(0, 2),
            has_ended=True,
        ),
    ]
    kill = kills.since(before, tmp_path)
    real = RealRun(fatal_signal=kills.fatal_signal(1, processes, kill), host_kill=kill)
    report = diagnose(assemble(processes, Ending(1, 1.0), real, ()))

    assert real.fatal_signal == signal.SIGKILL
    assert [(f.cause, f.location.line, f.confidence) for f in report.findings] == [
        ("host-oom", 8, c) for c in confidences
    ]
    assert all("may use 1 GiB" in f.evidence[1] and "900 MiB" in f.evidence[2] for f in report.findings)
    assert not report.node.has_only_lost_peers


@pytest.mark.parametrize(("kill", "causes"), [(HostKill(True, None), ["host-oom"]), (None, [])])
def test_a_loader_that_only_lost_its_connection_is_blamed_on_ram_if_the_kernel_counted_a_kill(kill, causes):
    printed = '  File "reductions.py", line 5, in rebuild_storage_fd\nConnectionResetError: Connection reset by peer'
    failure = Failure("ConnectionResetError", "Connection reset by peer", StackContext(), printed=printed)
    processes = [Process(1, failure=failure, has_ended=True), Process(2, watched=Watched(is_loader_worker=True))]
    real = RealRun(fatal_signal=kills.fatal_signal(1, processes, kill), host_kill=kill)

    findings = diagnose(assemble(processes, Ending(1, 1.0), real, ())).findings
    assert [finding.cause for finding in findings if finding.cause != "script-error"] == causes


def test_pick_keeps_uuids_and_passes_over_gpus_that_take_no_job():
    gpus = [
        Gpu(0, "T4", "GPU-aa", free_bytes=9, compute_mode="exclusive", holders=(GpuProcess(5, 1),)),
        Gpu(1, "T4", "GPU-bb", free_bytes=2),
        Gpu(2, "A100", "GPU-cc", free_bytes=5),
    ]
    chosen = gpu_choice.pick(2, gpus, {"CUDA_VISIBLE_DEVICES": "GPU-b,GPU-a,GPU-c"})

    assert (chosen.mask, chosen.cuda_indices) == ("GPU-cc,GPU-bb", (2, 0))
    with pytest.raises(CannotRunError, match="CUDA_DEVICE_ORDER"):
        gpu_choice.pick(1, gpus, {"CUDA_VISIBLE_DEVICES": "1,2"})

"""The reading of free memory, and the watchdog's judgement, on made-up machines."""

import subprocess
import sys

import pytest
from product import write

from cudamedic._collect.launch.watchdog import Watchdog
from cudamedic._core.hardware import host_memory
from cudamedic._core.hardware.host_memory import LIMIT_VARIABLE, Pool
from cudamedic._core.sizes import GIB, MIB


@pytest.fixture(autouse=True)
def _no_limit(monkeypatch):
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)


def machine(root, *, available_mib, in_memory_files_mib=0, files=None):
    sizes = {"MemTotal": 24 * 1024, "MemFree": 1, "MemAvailable": available_mib, "Shmem": in_memory_files_mib}
    meminfo = "".join(f"{name}:    {size * 1024} kB\n" for name, size in sizes.items())
    for name, text in {"proc/meminfo": meminfo, **(files or {})}.items():
        write(root / name, str(text), preamble="")
    return root


VERSION_1 = {
    "proc/self/cgroup": "5:cpu:/\n4:memory:/user/job\n0::/\n",
    "sys/fs/cgroup/memory/user/job/memory.limit_in_bytes": 9223372036854771712,
    "sys/fs/cgroup/memory/user/job/memory.usage_in_bytes": GIB,
    "sys/fs/cgroup/memory/user/memory.limit_in_bytes": 8 * GIB,
    "sys/fs/cgroup/memory/user/memory.usage_in_bytes": 7 * GIB,
    "sys/fs/cgroup/memory/user/memory.stat": f"active_file 5\ntotal_active_file {GIB}\ntotal_inactive_file {GIB}\n",
}
VERSION_2 = {
    "proc/self/cgroup": "0::/user/job\n",
    "sys/fs/cgroup/user/job/memory.max": "max\n",
    "sys/fs/cgroup/user/memory.max": 16 * GIB,
    "sys/fs/cgroup/user/memory.high": 8 * GIB,
    "sys/fs/cgroup/user/memory.current": 7 * GIB,
    "sys/fs/cgroup/user/memory.stat": f"shmem {GIB}\ninactive_file {GIB}\nslab_reclaimable {GIB}\n",
}
CONTAINER = {
    "proc/self/cgroup": "4:memory:/docker/0123\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 8 * GIB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 5 * GIB,
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2, CONTAINER])
def test_a_cgroup_above_the_job_bounds_it_and_its_cache_is_free(tmp_path, files):
    pools = list(host_memory.pools(machine(tmp_path, available_mib=20 * 1024, files=files)))
    assert pools == [Pool(24 * GIB, 20 * GIB), Pool(8 * GIB, 3 * GIB, "the job's cgroup")]
    room = host_memory.room(pools, GIB, None)
    assert room == (3 * GIB - 8 * GIB // 20, "the job's cgroup has 3 GiB of 8 GiB left")


def test_a_machine_that_tells_nothing_sets_no_bound(tmp_path):
    assert host_memory.room(host_memory.pools(tmp_path), GIB, None).spare_bytes == float("inf")


@pytest.mark.parametrize(
    ("available_mib", "held_mib", "must_stop"),
    [
        (2000, 20_000, False),
        (1000, 20_000, True),  # the reserve is a twentieth of 24 GiB
        (1000, 2000, False),  # others hold nearly everything, and the job has left a third of the rest
        (600, 2000, True),
        (20, 400, False),
    ],
)
def test_the_reserve_yields_to_a_small_job(available_mib, held_mib, must_stop):
    room = host_memory.room([Pool(24 * GIB, available_mib * MIB)], held_mib * MIB, None)
    assert (room.spare_bytes < 0) == must_stop


def judged(root, held_mib):
    """By a watchdog in a process of its own, whose only descendant holds so much and has a fork that shares it."""
    job = f"import os, sys; held = b'x' * ({held_mib} << 20); os.fork() and print(flush=True); sys.stdin.read()"
    launcher = f"""if True:
        import pathlib, subprocess, sys
        from cudamedic._collect.launch.watchdog import Watchdog
        with subprocess.Popen([sys.executable, "-c", {job!r}], stdin=-1, stdout=-1) as job:
            job.stdout.readline()
            print(Watchdog(pathlib.Path({str(root)!r})).shortage())
    """
    return subprocess.run([sys.executable, "-c", launcher], capture_output=True, text=True, check=True).stdout.strip()


def test_the_watchdog_stops_a_job_that_has_taken_what_was_left(tmp_path):
    assert judged(machine(tmp_path, available_mib=100), 560).endswith("this machine has 100 MiB of 24 GiB left")


def test_the_watchdog_spares_a_small_job_on_a_full_machine_and_counts_shared_pages_once(tmp_path):
    assert judged(machine(tmp_path, available_mib=100), 300) == ""


def test_the_watchdog_counts_what_is_written_to_a_folder_in_ram(tmp_path):
    watchdog = Watchdog(machine(tmp_path, available_mib=9000, in_memory_files_mib=1000))
    machine(tmp_path, available_mib=808, in_memory_files_mib=9192)
    assert "when it held 8 GiB of host memory" in watchdog.shortage()


def test_the_watchdog_can_be_switched_off(tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "none")
    watchdog = Watchdog(machine(tmp_path, available_mib=9000))
    machine(tmp_path, available_mib=1, in_memory_files_mib=9000)
    assert watchdog.shortage() == ""

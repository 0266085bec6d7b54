"""Runs `known_job.py` as the user's job is run, and compares what happened with what must.

It gets a process, virtual GPUs and facts of its own, so the user's job keeps its memory figures, its random numbers
and its masks, and survives a crash.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ..._core.facts import ProbeSettings, Process, restore
from ..._core.facts.limits import LimitKind
from ..._core.paths import SITE

_TIME_LIMIT_SECONDS = 180  # importing torch from a cluster's network disk can take minutes
_MAX_ERROR_CHARACTERS = 200
_STAGE = "checking "  # how `known_job.py` says where it has got to
_END = "all checks passed"
# As `machine.py` encodes them: 4 GiB, nothing busy, a context of 256 MiB, capability 8.6, 28 multiprocessors.
_MACHINE = ";".join(
    f"{4 * 2**30},0,{2**28},8,6,28,GPU-5e1f7e57-0000-4000-8000-00000000000{index},Self-test card" for index in range(2)
)
# The user's settings are for the user's job.
_JOBS_OWN = ("CUDAMEDIC_TRIAL", "CUDAMEDIC_UNLIMITED", "CUDA_", "PYTORCH_", "PYTHONWARNINGS", "PYTHONOPTIMIZE")


def first_fault(torch_file: str, variables: Mapping[str, str]) -> str:
    """Empty if there is none. Of a job's processes, the first to ask runs the test and the others get its answer."""
    environment = {**os.environ, **_starting_environment()}
    key = hashlib.sha256(os.fsencode(f"{sys.executable}\0{torch_file}")).hexdigest()[:16]
    folder = Path(environment["CUDAMEDIC_LEDGER"]).with_name(f"self-test-{key}")
    try:
        folder.mkdir(exist_ok=True)
        with open(folder / "answer", "a+", encoding="utf-8") as answer:
            with contextlib.suppress(OSError):  # without locks, several may run it
                fcntl.flock(answer, fcntl.LOCK_EX)
            answer.seek(0)
            if earlier := answer.readline():
                return earlier.rstrip("\n")
            fault = " ".join(_run(folder / str(os.getpid()), environment, variables).split())
            answer.write(f"{fault}\n")
            return fault
    except OSError as error:
        return f"it could not be run: {error.strerror}"


def _starting_environment() -> dict[str, str]:
    """The job may have changed `os.environ` before it imported torch."""
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name and value}
    return {}


def _run(folder: Path, inherited: Mapping[str, str], variables: Mapping[str, str]) -> str:
    folder.mkdir(exist_ok=True)
    (folder / "ledger").touch()
    # A copy, since the probe passes over cudamedic's own files when it looks for the user's line.
    script = shutil.copyfile(Path(__file__).with_name("known_job.py"), folder / "known_job.py")
    environment = {name: value for name, value in inherited.items() if not name.startswith(_JOBS_OWN)}
    site = Path(SITE)
    environment |= {
        **variables,
        "CUDAMEDIC_MACHINE": _MACHINE,
        "CUDAMEDIC_LEDGER": str(folder / "ledger"),
        "PYTHONPATH": os.pathsep.join([str(site), *_paths_to_torch()]),
        "OMP_NUM_THREADS": "1",
    }
    if has_probe := "CUDAMEDIC_PROBE" in environment:
        settings = ProbeSettings(str(folder), skips_heavy_values=True, fast_forwards=True)
        environment["CUDAMEDIC_PROBE"] = json.dumps(dataclasses.asdict(settings))
    try:
        done = subprocess.run(
            [sys.executable, "-B", script],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_TIME_LIMIT_SECONDS} seconds"
    printed = done.stdout.decode(errors="replace").splitlines()
    if _END not in printed:
        stages = [line for line in printed if line.startswith(_STAGE)] or ["starting"]
        is_confined = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        hint = "; it may need a higher `ulimit -v`" if is_confined else ""
        return f"while {stages[-1]}: {_last_words(done)[:_MAX_ERROR_CHARACTERS]}{hint}"
    if not has_probe:
        return ""
    processes = [restore(Process, json.loads(file.read_bytes())) for file in folder.glob("*.json")]
    return fault_in_facts(processes[0]) if processes else "the probe recorded nothing"


def _paths_to_torch() -> list[str]:
    """The job's own search path, which it may have added to, less the folder of its script unless torch is there."""
    home = str(Path(sys.modules["torch"].__file__ or "").parents[1])
    return [os.path.abspath(entry) for entry in map(str, sys.path[1:])] + [home]


def _last_words(done: "subprocess.CompletedProcess[bytes]") -> str:
    if done.returncode < 0:
        return f"killed by signal {-done.returncode}"
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    errors = [line for line in lines if line.partition(":")[0].endswith("Error") and not line.startswith(" ")]
    return (errors or lines or [f"exit code {done.returncode}"])[-1]


def fault_in_facts(process: Process) -> str:
    """What the probe missed, or made up, of what `known_job.py` does."""
    for limit in process.limits:
        if limit.kind != LimitKind.UNTRIED_TORCH:
            return f"the virtual GPU could not run `{limit.name}`"
    use = next(iter(process.gpus), None)
    place = process.assertion.context.place if process.assertion else None
    expected = {
        "the training step": process.whole_steps > 0,
        "the allocator's history": use and use.peak and use.weight_bytes > 0 and use.gradient_bytes > 0,
        "the lack of memory": process.out_of_memory and not process.died_of_memory,
        "the line of a failed assertion": place and "out_of_range" in place.source,
    }
    return next((f"the probe did not see {what}" for what, was_seen in expected.items() if not was_seen), "")

import signal

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from . import CAUSE


def rule(run: Run) -> Finding | None:
    """Only in a real run: a rehearsal's own use of RAM says nothing of the job's."""
    kill = run.real.host_kill if run.real else None
    if kill is None or run.real is None or run.real.fatal_signal != signal.SIGKILL:
        return None
    sizes = [(process.watched.peak_host_bytes, process) for process in run.processes if process.watched]
    victims = [pair for pair in sizes if not pair[1].has_ended]
    size_bytes, victim = max(victims, key=lambda pair: pair[0], default=(0, None))
    where = "in the job's control group" if kill.is_in_our_group else "on this machine"
    evidence = [f"a process of the job died of SIGKILL, and the kernel has counted an out-of-memory kill {where}"]
    if kill.limit_bytes:
        evidence.append(f"the job may use {format_size(kill.limit_bytes)} of RAM")
    if size_bytes:
        among = f", the most of {wording.counted(len(sizes), 'process', 'processes')}" if len(sizes) > 1 else ""
        evidence.append(f"when last seen, it had taken {format_size(size_bytes)}{among}")
    fixes = [
        Fix("ask for more RAM (Slurm's `--mem`, Docker's `--memory`), or load the data and the model piece by piece")
    ]
    if workers := sum(bool(process.watched and process.watched.is_loader_worker) for _, process in sizes):
        count = wording.counted(workers, "loader worker")
        fixes.insert(0, Fix(f"use fewer than {count}: each can come to hold a copy of the dataset"))
    return Finding(
        CAUSE.id,
        "the kernel killed the job because the machine's own RAM ran out, not the GPU's",
        victim.place if victim else None,
        evidence=tuple(evidence),
        fixes=tuple(fixes),
        confidence="proven" if kill.is_in_our_group else "likely",
        wrong_advice=("a larger GPU, or `empty_cache()`: this is host memory",),
    )

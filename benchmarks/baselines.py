"""Sets a rehearsal beside the two other ways to try a job with no GPU: a plain CPU run, and PyTorch's MemTracker.

The jobs are rows of published_memory.json, so each has a peak that was measured on a real GPU. MemTracker gets fake CPU
tensors, since a backward pass on fake CUDA tensors needs a GPU. Use a quiet machine.
"""

import argparse
import json
import sys
from pathlib import Path

from harness import Run, markdown_table, rehearse, run, show_progress

HERE = Path(__file__).parent
JOB, TRACKED_JOB = (str(HERE / "jobs" / name) for name in ("published.py", "tracked.py"))
MIB, GIB = 2**20, 2**30
LIMIT_SECONDS = 600
MAX_CPU_MIB = 4096  # a larger job would need as much RAM as it needs on its GPU
HEADER = ("job, and its real peak", "way", "peak of tensors", "time", "host memory")


def cells(done: Run, sign: str, real_mib: float) -> list[str]:
    """The job prints its peak after `sign`. With no sign, it has no way to know."""
    if done.exit_code:
        return [f"failed: {done.outcome[:60]}", "", ""]
    peak_mib = int(done.stdout.rpartition(sign)[2].split()[0]) / MIB if sign else 0
    peak = f"{peak_mib:,.0f} MiB ({peak_mib / real_mib - 1:+.1%})" if sign else "not given"
    return [peak, f"{done.seconds:.1f} s", f"{done.peak_rss_bytes / GIB:.1f} GiB"]


def compare(row: dict) -> list[list[str]]:
    real_mib, on_cpu = row["allocated_mib"], json.dumps({**row, "device": "cpu"})
    ways = {
        "`rehearse`": cells(rehearse(["--gpu", row["gpu"], JOB, json.dumps(row)], LIMIT_SECONDS), "PEAK", real_mib),
        "MemTracker": cells(run([sys.executable, TRACKED_JOB, on_cpu], LIMIT_SECONDS), "TRACKED", real_mib),
    }
    if real_mib <= MAX_CPU_MIB:
        ways["CPU run"] = cells(run([sys.executable, JOB, on_cpu], LIMIT_SECONDS), "", real_mib)
    title = f"{row['id']}: {real_mib:,.0f} MiB"
    return [["" if number else title, way, *found] for number, (way, found) in enumerate(ways.items())]


def main() -> int:
    published = json.loads((HERE / "published_memory.json").read_text())
    # A model of fake tensors cannot be cast to half precision.
    rows = {row["id"]: row for row in published if "allocated_mib" in row and not row["precision"].startswith("true")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=rows, default=list(rows), metavar="ID", help=", ".join(rows))
    table = []
    for name in parser.parse_args().only:
        show_progress(name)
        table += compare(rows[name])
    print(markdown_table(HEADER, table))
    return int(any(row[2].startswith("failed") for row in table))


if __name__ == "__main__":
    sys.exit(main())

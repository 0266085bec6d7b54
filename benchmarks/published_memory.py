"""Rehearses training runs whose peak memory on real GPUs has been published, and prints both side by side.

The rows of published_memory.json were measured by the projects that they name. It needs the `dev` extra.
Give it the ids of some rows to rehearse only those.
"""

import json
import statistics
import sys
from pathlib import Path

from harness import markdown_table, rehearse, show_progress

HERE = Path(__file__).parent
MIB = 1 << 20
ALLOCATED_BOUND, RESERVED_MEDIAN_BOUND = 0.01, 0.03


def rehearsed_peaks_mib(row: dict) -> dict[str, float]:
    settings = {key: value for key, value in row.items() if not key.endswith("_mib")}
    done = rehearse(["--full", "--gpu", row["gpu"], str(HERE / "jobs" / "published.py"), json.dumps(settings)], 600)
    if "PEAK" not in done.stdout:
        sys.exit(f"{row['id']} did not finish:\n{done.stderr}")
    allocated, reserved = done.stdout.rpartition("PEAK")[2].split()
    return {"allocated": int(allocated) / MIB, "reserved": int(reserved) / MIB}


def main() -> int:
    errors: dict[str, list[float]] = {"allocated": [], "reserved": []}
    rows = []
    published = json.loads((HERE / "published_memory.json").read_text())
    for row in (row for row in published if not sys.argv[1:] or row["id"] in sys.argv[1:]):
        cells = [f"[{row['id']}]({row['source']})"]
        for kind, peak_mib in rehearsed_peaks_mib(row).items():
            if published_mib := row.get(f"{kind}_mib"):
                error = peak_mib / published_mib - 1
                errors[kind].append(abs(error))
                cells += [f"{published_mib:,.0f}", f"{peak_mib:,.0f} ({error:+.2%})"]
            else:
                cells += ["", ""]
        show_progress(row["id"])
        rows.append(cells)
    print(
        markdown_table(["run", "allocated, MiB: published", "rehearsed", "reserved, MiB: published", "rehearsed"], rows)
    )
    for kind, sizes in errors.items():
        print(f"\n{kind}: median error {statistics.median(sizes):.2%}, worst {max(sizes):.2%}")
    return int(
        max(errors["allocated"]) > ALLOCATED_BOUND or statistics.median(errors["reserved"]) > RESERVED_MEDIAN_BOUND
    )


if __name__ == "__main__":
    sys.exit(main())

"""Measures what `watch` adds to the host's time for a step, and counts the synchronising calls that it adds.

By default it runs on the virtual driver with no values, where a step is all host time. Exit code 1: a bound is broken.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness import markdown_table, run

from cudamedic._core.hardware.machine import driver_environment, parse_machine

MODELS = ("resnet50", "transformer")
MAX_RATIO = 1.03
HEADER = ("model", "host time of a step", "watched / plain", "synchronising calls added", "holds")


def measure(model: str, arguments: list[str], environment: Mapping[str, str] | None, limit_seconds: float) -> list[str]:
    done = run([sys.executable, "benchmarks/jobs/host_time.py", model, *arguments], limit_seconds, environment)
    if done.exit_code:
        return [model, "", done.outcome, "", "**no**"]
    result = done.result
    holds = result["ratio"] <= MAX_RATIO and not result["added_waits"]
    figures = f"{result['plain_seconds'] * 1000:.1f} ms", f"{result['ratio']:.3f}", str(result["added_waits"])
    return [model, *figures, "yes" if holds else "**no**"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", default="60", help="pairs of turns, with the probe on and off (default: 60)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = driver_environment(parse_machine("h100"), Path(folder), os.environ)
        rows = [measure(model, ["--virtual", "--turns", options.turns], environment, 900) for model in MODELS]
    print(markdown_table(HEADER, rows))
    return int(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""Measures what a step costs in each gear, and what a long job costs in all. Exit code 1: a bound is broken.

The bare driver is the virtual GPU's C library with no executor and no probe: torch's own host code, and nothing else.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Run, markdown_table, run
from speed import (
    LIMIT_SECONDS,
    Check,
    check_outcome,
    check_ratio,
    check_time,
    peak_gib,
    python,
    rehearsal,
    take_turns,
)

from cudamedic._core.hardware.machine import driver_environment, parse_machine

CARD = "a100-40gb"
# The driver refuses a process that has no executor, so this stands for one that computes nothing.
RUN_ATTACHED = """
import ctypes, runpy, sys
ctypes.CDLL(None).cudamedic_attach(None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def job(model: str, epochs: int, steps: int) -> tuple[str, ...]:
    return "benchmarks/jobs/step_time.py", model, "--epochs", str(epochs), "--steps", str(steps)


def on_bare_driver(*arguments: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        environment = driver_environment(parse_machine(CARD), Path(folder), os.environ)
        return run([sys.executable, "-c", RUN_ATTACHED, *arguments], LIMIT_SECONDS, environment)


def steps(model: str, repeats: int) -> Iterator[Check]:
    runs = take_turns(
        repeats,
        partial(on_bare_driver, *job(model, 10, 10)),
        rehearsal("--gpu", CARD, "--full", *job(model, 10, 5)),
        rehearsal("--gpu", CARD, "--time-limit", "3000", *job(model, 20, 100)),
    )
    bare, rehearsed, replayed = (1000 * min(done.result["step_seconds"] for done in each) for each in runs)
    yield check_ratio(f"a rehearsed step of {model} / the bare driver's", rehearsed, bare, "ms", 3)
    yield check_ratio(f"a replayed step of {model} / the bare driver's", replayed, bare, "ms", 0.1)


def long_job(repeats: int) -> Iterator[Check]:
    statement = "import torch, torchvision"
    imports, long = take_turns(
        repeats, partial(python, "-c", statement), rehearsal("--gpu", CARD, *job("resnet50", 90, 5000))
    )
    yield check_outcome("verdict on 90 epochs of 5,000 steps", long, "pass")
    yield check_time(f"its time / that of `{statement}`", long, imports, 30)
    unhurried = "--gpu", CARD, "--time-limit", "3000"
    few, many = take_turns(1, *(rehearsal(*unhurried, *job("resnet50", epochs, 1000)) for epochs in (3, 30)))
    yield check_ratio("host memory for 30,000 replayed steps / for 3,000", peak_gib(many), peak_gib(few), "GiB", 1.05)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="runs of each command (default: 2)")
    parser.add_argument("--only-steps", action="store_true")
    options = parser.parse_args()
    checks = [check for model in ("resnet50", "resnet152") for check in steps(model, options.repeats)]
    checks += [] if options.only_steps else long_job(options.repeats)
    rows = [(check.what, check.measured, check.bound, "yes" if check.holds else "**no**") for check in checks]
    print(markdown_table(("check", "measured", "bound", "holds"), rows))
    return 0 if all(check.holds for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Tries cudamedic on other releases of torch and Python, each in a virtual environment of its own.

    python benchmarks/versions.py [TORCH[@PYTHON]]... [--only CHECKS...] [--also TESTS...] [--run COMMAND]

With no release it takes those that cudamedic states it was tried on. Each downloads about 3 GB, and is kept for the
next time. The exit code is 1 if a check fails, or an environment cannot be made.
"""

import argparse
import functools
import os
import re
import shutil
import sys
from pathlib import Path

from harness import ROOT, markdown_table, run, show_progress

from cudamedic._job.selftest.tried import TRIED

CHECKS = {
    "self-test": "tests/job/selftest/test_self_test.py",
    "examples": "tests/project/test_examples.py",
    "values": "tests/job/virtual_gpu/test_values.py",
    "headers": "tests/job/virtual_gpu/driver/test_binary_interface.py",
}
# torch's operator database imports the last two.
_TEST_PACKAGES = ["pytest", "pytest-xdist", "hypothesis", "expecttest", "setuptools"]
_LIMIT_SECONDS = 3600
_DESCRIBE = "import platform, torch; print(torch.__version__, torch.version.cuda, platform.python_version())"


class NotMadeError(Exception):
    """The message says why."""


def succeed(*command: str) -> str:
    done = run(command, _LIMIT_SECONDS)
    if done.exit_code:
        raise NotMadeError(done.outcome)
    return done.stdout


def make_environment(torch: str, base_python: str, folder: Path) -> str:
    """Returns its Python."""
    python = str(folder / "bin" / "python")
    if not Path(python).exists():
        if (found := shutil.which(base_python)) is None:
            raise NotMadeError(f"{base_python} is not on PATH: name another Python after the @")
        succeed(found, "-m", "venv", str(folder))
    if not any(folder.glob(f"lib/*/site-packages/torch-{torch}[.+]*")):
        succeed(python, "-m", "pip", "install", f"torch=={torch}", "torchvision", "numpy")
    succeed(python, "-m", "pip", "install", "--editable", ".", *_TEST_PACKAGES)
    return python


def run_tests(python: str, tests: str) -> tuple[bool, str]:
    done = run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", tests], _LIMIT_SECONDS)
    if done.exit_code:
        show_progress(done.stdout + done.stderr)
    counts = re.findall(r"\d+ (?:passed|failed|skipped|errors?)", done.stdout.strip().rpartition("\n")[2])
    return done.exit_code == 0, ", ".join(counts) or done.outcome


def run_command(python: str, command: str) -> tuple[bool, str]:
    """It finds the environment's `cudamedic` and `python` on PATH. The last line that it prints is its result."""
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])
    done = run(["sh", "-c", command], _LIMIT_SECONDS, {**os.environ, "PATH": path})
    if done.exit_code:
        show_progress(done.stdout + done.stderr)
    return done.exit_code == 0, done.stdout.strip().rpartition("\n")[2] or done.outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("releases", nargs="*", metavar="TORCH[@PYTHON]", help="such as 2.9.1, or 2.9.1@python3.10")
    parser.add_argument("--also", nargs="+", default=[], metavar="TESTS", help="more tests, such as tests/job/rehearse")
    parser.add_argument("--run", metavar="COMMAND", help="a shell command to run in each, such as your own rehearsals")
    parser.add_argument("--only", nargs="*", choices=CHECKS, help="run just these of the usual checks")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "versions", help="where the environments go")
    options = parser.parse_args()

    suites = {name: CHECKS[name] for name in (CHECKS if options.only is None else options.only)}
    suites |= {tests: tests for tests in options.also}
    checks = {name: functools.partial(run_tests, tests=tests) for name, tests in suites.items()}
    if options.run:
        checks[options.run] = functools.partial(run_command, command=options.run)
    rows, are_all_met = [], True
    for release in options.releases or [f"{row.torch}@python{row.python}" for row in TRIED]:
        torch, _, base_python = release.partition("@")
        base_python = base_python or sys.executable
        show_progress(f"installing torch {torch}")
        try:
            folder = options.folder.absolute() / f"{torch}-{Path(base_python).name}"
            python = make_environment(torch, base_python, folder)
            row = succeed(python, "-c", _DESCRIBE).split()
        except NotMadeError as error:
            show_progress(f"torch {torch} was not tried: {error}")
            are_all_met = False
            continue
        for name, check in checks.items():
            show_progress(f"torch {torch}: {name}")
            is_met, counts = check(python)
            are_all_met &= is_met
            row.append(counts if is_met else f"**{counts}**")
        rows.append(row)
    print(markdown_table(["torch", "CUDA", "Python", *checks], rows))
    return int(not are_all_met)


if __name__ == "__main__":
    sys.exit(main())

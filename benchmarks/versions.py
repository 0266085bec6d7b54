"""Tries cudamedic on other releases of torch and Python, each in a virtual environment of its own.

    python benchmarks/versions.py [TORCH[@PYTHON]]... [--also TESTS...]

With no release it takes those that cudamedic states it was tried on. Each downloads about 3 GB, and is kept for the
next time. The exit code is 1 if a check fails, or an environment cannot be made.
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

from harness import ROOT, markdown_table, run, show_progress

from cudamedic._selftest.tried import TRIED

CHECKS = {
    "self-test": ["tests/install/test_self_test.py"],
    "example scripts": ["tests/examples/test_examples.py"],
    "values against the CPU": ["tests/virtual/test_values.py"],
    "NVIDIA's headers": ["tests/driver/test_binary_interface.py"],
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


def run_tests(python: str, tests: list[str]) -> tuple[bool, str]:
    done = run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *tests], _LIMIT_SECONDS)
    if done.exit_code:
        show_progress(done.stdout + done.stderr)
    counts = re.findall(r"\d+ (?:passed|failed|skipped|errors?)", done.stdout.strip().rpartition("\n")[2])
    return done.exit_code == 0, ", ".join(counts) or done.outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("releases", nargs="*", metavar="TORCH[@PYTHON]", help="such as 2.9.1, or 2.9.1@python3.10")
    parser.add_argument("--also", nargs="+", default=[], metavar="TESTS", help="more tests, such as tests/rehearse")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "versions", help="where the environments go")
    options = parser.parse_args()

    checks = CHECKS | {tests: [tests] for tests in options.also}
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
        for name, tests in checks.items():
            show_progress(f"torch {torch}: {name}")
            is_met, counts = run_tests(python, tests)
            are_all_met &= is_met
            row.append(counts if is_met else f"**{counts}**")
        rows.append(row)
    print(markdown_table(["torch", "CUDA", "Python", *checks], rows))
    return int(not are_all_met)


if __name__ == "__main__":
    sys.exit(main())

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from product import ENVIRONMENT, Rehearsal

import cudamedic

ELSEWHERE = Path(__file__).with_name("elsewhere.py")


@pytest.fixture(scope="session")
def without_libraries(tmp_path_factory):
    """The variables under which cudamedic is as an install with no C compiler leaves it."""
    folder = tmp_path_factory.mktemp("install")
    shutil.copytree(
        Path(cudamedic.__file__).parent, folder / "cudamedic", ignore=shutil.ignore_patterns("*.so", "csrc")
    )
    return {**ENVIRONMENT, "PYTHONPATH": str(folder)}


@pytest.fixture
def command(without_libraries, tmp_path):
    def run(*arguments, platform=None):
        start = [ELSEWHERE, platform] if platform else ["-m", "cudamedic"]
        line = [sys.executable, *start, *arguments]
        return subprocess.run(line, cwd=tmp_path, env=without_libraries, capture_output=True, text=True, timeout=240)

    return run


@pytest.fixture
def rehearse_on_cpu(command, tmp_path):
    def run(*arguments, platform=None):
        report = tmp_path.with_suffix(".json")
        process = command("rehearse", "--gpu", "2xt4", "--json", report, *arguments, platform=platform)
        assert report.exists(), process.stderr
        return Rehearsal(process, json.loads(report.read_text()))

    return run

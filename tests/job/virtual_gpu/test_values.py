"""`cudamedic emulate -- pytest` runs the GPU tests in tests/job/virtual_gpu/inside."""

import re
import sys
from pathlib import Path

import pytest
from product import cudamedic

INSIDE = Path(__file__).with_name("inside")


# An old card takes other kernels only in layers.
@pytest.mark.parametrize(
    ("gpu", "files"),
    [("2xh100", ["."]), pytest.param("2x1080ti", ["test_layers.py", "test_training.py"], marks=pytest.mark.slow)],
)
def test_values_are_those_of_the_cpu(gpu, files):
    pytest_line = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "-rs",
        "-p",
        "no:cacheprovider",
        *(INSIDE / file for file in files),
    ]
    done = cudamedic("emulate", "--gpu", gpu, "--", *pytest_line)
    assert done.returncode == 0, done.stdout + done.stderr
    # Only a kernel that this card lacks is a reason to skip, and a test that was not collected is missed too.
    reasons = re.findall(r"^SKIPPED \[\d+\] \S+ (.*)", done.stdout, re.MULTILINE)
    assert [reason for reason in reasons if not re.search("bfloat16|on CUDA|Ampere", reason)] == []
    sources = [
        each for file in files for each in ((INSIDE / file).glob("test_*.py") if file == "." else [INSIDE / file])
    ]
    defined = {name for source in sources for name in re.findall(r"^def (test_\w+)", source.read_text(), re.MULTILINE)}
    assert defined == set(re.findall(r"::(test_\w+)\S* .*?(?:PASSED|SKIPPED)", done.stdout))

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
    pytest_line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(INSIDE / file for file in files)]
    done = cudamedic("emulate", "--gpu", gpu, "--", *pytest_line)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 60

"""These tests need a GPU. ../test_values.py runs them under `cudamedic emulate`, on several cards."""

import os
import sys

import pytest
from product import ROOT

if "CUDAMEDIC_MACHINE" not in os.environ:
    collect_ignore_glob = ["*.py"]
sys.path.append(str(ROOT / "benchmarks" / "jobs"))  # for opinfo.py


@pytest.fixture(autouse=True)
def nothing_goes_uncomputed(capfd):
    import torch

    torch.manual_seed(0)
    yield
    assert "cudamedic:" not in capfd.readouterr().err

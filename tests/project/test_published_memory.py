"""The headline accuracy: peak memory against runs on real GPUs that others have published."""

import re
import subprocess
import sys

import pytest
from product import ENVIRONMENT, ROOT

ROWS = ("t4-distilbert-base-uncased-b4-amp", "t4-resnet50-b16-amp", "h100-vit-h14-b64-hp", "t4-gpt2-b4-amp")


@pytest.mark.slow
def test_allocated_memory_is_within_half_a_percent():
    line = [sys.executable, ROOT / "benchmarks/published_memory.py", *ROWS]
    done = subprocess.run(line, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("](http") == len(ROWS)
    assert float(re.search(r"allocated: .* worst ([\d.]+)%", done.stdout)[1]) <= 0.5

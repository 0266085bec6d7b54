"""`watch` changes nothing in a job, with Dynamo on."""

import json
import sys
from pathlib import Path

from product import COMMAND, cudamedic

JOB = Path(__file__).parent / "jobs" / "compiled.py"
SCRATCH_BYTES = {"segment": 1.2 * 2**20}  # labels with an `ignore_index` are looked at a part at a time


def rows(*command):
    done = cudamedic("emulate", "--gpu", "t4", "--", *command, JOB, is_cold=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_graphs_breaks_results_and_peak_memory_are_the_same():
    plain, watched = rows(sys.executable), rows(*COMMAND, "watch")
    assert len(plain) == 6
    assert len(plain[-1][0][2]) > 5, "Dynamo made no graphs"
    for (outcome, frames, peak), (watched_outcome, watched_frames, watched_peak) in zip(plain, watched, strict=True):
        assert watched_outcome == outcome
        assert watched_frames <= frames
        assert 0 <= watched_peak - peak <= SCRATCH_BYTES.get(outcome[0], 4096), outcome[0]

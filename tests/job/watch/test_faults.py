"""What the light probe finds, on a virtual GPU whose assertions come late."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("light probe")

# The cause, and what the finding must say.
FAULTS = {
    "label": (
        "label-out-of-range",
        "has 5 outputs",
        "given label 5",
        "from 1 to 5; 1 of 4",
        "position 2",
        "only later",
    ),
    "segmentation": ("label-out-of-range", "given label 7", "run from 1 to 7"),
    "long_positions": ("index-out-of-range", "600 rows but was given index 699", "these are positions"),
    "cpu_index": ("index-out-of-range", "size 4 along dimension 1 but was given index -5", "position 1, 0"),
    "nan_probability": ("probability-out-of-range", "given nan"),
    "after_the_ring_has_wrapped": ("index-out-of-range", "given index 2"),
    "with_no_error_raised": ("index-out-of-range", "given index 3"),
    "refused_before_any_kernel": ("shape-mismatch",),
    "leak": ("memory-growth", "`history` keeps 5 MiB more", "memory had grown"),
    "evaluation_with_graph": ("grad-in-eval", "`outputs`"),
    "piled_outputs": ("eval-accumulation", "`outputs` keeps 10 MiB of every batch"),
    "too_large": ("oom-capacity", "`data` 100 MiB", "request for 160 MiB", "cudamedic fit"),
    "own_limit": ("oom-capacity", "limited itself to 64 MiB", "`first` 40 MiB"),
    "last_batch_of_one": ("batchnorm-single-sample", "9 samples in batches of 4 leave 1"),
    "only_known_from_logs": ("arch-unsupported",),
}
KILL_THE_CONTEXT = list(FAULTS)[:7]
OTHERS = ["assertion_that_was_not_kept", "healthy", "unknown_cuda_error", "cost"]
OTHERS += ["leak_that_fits", "buffer_that_fills_and_stays"]


@pytest.fixture(scope="module")
def reports():
    job = [sys.executable, str(Path(__file__).parent / "jobs/faults.py"), *FAULTS, *OTHERS]
    command = [sys.executable, "-m", "cudamedic", "emulate", "--gpu", "256MiB", "--", *job]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    found = dict(map(json.loads, done.stdout.splitlines()))
    assert list(found) == job[2:], done.stderr
    return found


@pytest.mark.parametrize("name", FAULTS)
def test_the_cause_the_line_and_the_numbers(reports, name):
    (finding,) = reports[name]["findings"]
    cause, *phrases = FAULTS[name]

    assert (finding["cause"], [finding["location"]["line"]]) == (cause, reports[name]["marked"]), finding
    assert [phrase for phrase in phrases if phrase not in json.dumps(finding)] == [], finding
    assert reports[name]["is_lost"] == (name in KILL_THE_CONTEXT)


def test_an_assertion_with_no_bad_value_in_sight_is_not_called_proven(reports):
    (finding,) = reports["assertion_that_was_not_kept"]["findings"]

    assert finding["confidence"] == "possible"
    assert "the true line is not known" in finding["evidence"][-1]


def test_ignored_labels_negative_indices_and_masks_are_no_fault(reports):
    assert (reports["healthy"]["verdict"], reports["healthy"]["is_lost"]) == ("pass", False)


def test_memory_that_is_still_growing_when_the_job_ends_gets_a_note(reports):
    leak, buffer = reports["leak_that_fits"], reports["buffer_that_fills_and_stays"]

    assert (leak["verdict"], leak["findings"], buffer["notes"]) == ("pass", [], [])
    assert "grew by about 4 MiB a step for 40 steps" in leak["notes"][0]


def test_an_unknown_cuda_error_is_not_called_the_scripts_fault(reports):
    assert (reports["unknown_cuda_error"]["verdict"], reports["unknown_cuda_error"]["findings"]) == ("inconclusive", [])


def test_it_changes_no_result_adds_no_synchronisation_and_comes_off_again(reports):
    cost = reports["cost"]

    assert cost["watched"] == cost["plain"]
    assert cost["plain"]["waits_to_read"] >= 3  # so the driver does count them
    assert cost["checks"] == [6, 6]

"""With default options the verdict and the cause are those of `--full`, or the verdict is `inconclusive`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from product import rehearse_target, write
from programs import program

SLEEP_SECONDS, TIME_LIMIT_SECONDS = 24, 60  # a job that sleeps so long tries to jump, but can end without


def outcome(report):
    return report["verdict"], [finding["cause"] for finding in report["findings"] if finding["severity"] == "error"]


def compare(folder, seed):
    source, is_slow = program(seed)
    write(folder / str(seed) / "train.py", source)
    options = folder / str(seed), "--gpu", "4GiB"
    full = rehearse_target(*options, "--full", "train.py", 0).report
    default = rehearse_target(*options, "--time-limit", TIME_LIMIT_SECONDS, "train.py", SLEEP_SECONDS * is_slow).report
    assert full["verdict"] != "inconclusive", (seed, full["summary"])
    steps = default["coverage"]["steps"]
    gear = "jumped" if steps["jumped"] else "replayed" if steps["replayed"] else "rehearsed"
    result = (
        "inconclusive"
        if default["verdict"] == "inconclusive"
        else "same"
        if outcome(default) == outcome(full)
        else "wrong"
    )
    print(seed, result, gear, outcome(full), outcome(default), default["summary"], flush=True)
    return result, gear, full["verdict"]


def tally(folder, seeds):
    with ThreadPoolExecutor(3) as pool:  # much of the time they sleep
        counts = Counter(word for words in pool.map(lambda seed: compare(folder, seed), seeds) for word in words)
    print(dict(counts))
    return counts


def test_a_few_generated_programs(tmp_path):
    counts = tally(tmp_path, range(9))
    assert (counts["wrong"], counts["inconclusive"] <= 1) == (0, True), counts
    assert all(counts[word] for word in ("pass", "fail", "replayed", "jumped")), counts


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.timeout(7200)
def test_300_generated_programs(tmp_path):
    counts = tally(tmp_path, range(2000, 2300))
    assert (counts["wrong"], counts["inconclusive"] <= 15) == (0, True), counts

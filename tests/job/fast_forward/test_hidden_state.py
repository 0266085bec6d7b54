"""State that no counter shows, in a library, a buffer or a number that has yet to move, is not jumped past."""

import pytest
from long_jobs import EXHAUSTIVE, long_job, steps_of
from product import write

LIBRARY = """
import numpy as np
class Market:
    def __init__(self, growth):
        self.rng, self.users, self.growth = np.random.default_rng(0), [100], growth
    def visits(self):
        self.users[0] += int(self.rng.random(2).max() < self.growth ** 0.5)
        return self.rng.integers(*self.users, size=2000)[:16]
class Course:
    def __init__(self, length):
        self.rng, self.episodes, self.length = np.random.default_rng(0), 0, length
    def ids(self):
        self.episodes += int(self.rng.poisson(0.01))
        return np.full(16, 5_000 * (self.episodes > self.length))
def sizes(rarest):
    rng = np.random.default_rng(0)
    while True:
        yield max(int(rng.normal(60, rarest)), 1)
def check(level):
    assert level < 5000
"""
JOB = """
import sys, numpy as np
sys.path.insert(0, "site-packages")
import markets
rng, table = np.random.default_rng(0), nn.Embedding(5_000, 8).cuda()
def train(ids):
    step(table(torch.as_tensor(ids).cuda()), torch.randint(3, (len(ids),)))
{setup}
for i in range({count}):
    {body}
"""


def run(folder, setup, body, limit, count=1_000_000):
    write(folder / "site-packages" / "markets.py", LIBRARY, "")
    return long_job(folder, JOB.format(setup=setup, body=body, count=count), "--time-limit", limit)


@pytest.mark.parametrize(
    ("setup", "body", "reason"),
    [
        ("market = markets.Market(0.01)", "train(market.visits())", "is fed by a library"),
        pytest.param("course = markets.Course(9_000)", "train(course.ids())", "its `episodes`", marks=EXHAUSTIVE),
        pytest.param(
            "import pyarrow as pa; ids = pa.array(np.arange(10**6) // 200 + (np.arange(10**6) == 777) * 9_000)",
            "train(ids.take(rng.integers(10**6, size=16)).to_pylist())",
            "a compiled object",
            marks=EXHAUSTIVE,
        ),
        pytest.param(
            "n = 0", "n += int(rng.poisson(0.01)); markets.check(n); step()", "only the job can move", marks=EXHAUSTIVE
        ),
        pytest.param(
            "n = 4_990",
            "n += int(rng.normal(size=64).max() > 4.9); train(rng.integers(n, size=16))",
            "may move on at any time",
            marks=EXHAUSTIVE,
        ),
        pytest.param(
            "import cProfile; cProfile.Profile().enable()", "step()", "a debugger or a profiler", marks=EXHAUSTIVE
        ),
    ],
)
def test_what_may_drift_unseen_is_no_pass(tmp_path, setup, body, reason):
    done = run(tmp_path, setup, body, 25)
    assert done.report["verdict"] == "inconclusive", done.process.stderr
    assert reason in " ".join(done.report["not_checked"])


@pytest.mark.slow
def test_a_library_that_is_at_rest_stops_no_jump(tmp_path):
    done = run(tmp_path, "market = markets.Market(0)", "train(market.visits())", 90, count=200_000)
    assert steps_of(done.passed())["jumped"] > 150_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_running_generators_rare_size_is_no_pass(tmp_path):
    body = "size = next(sizes); step(torch.randn(size, 8), torch.randint(3, (size,)))"
    done = run(tmp_path, "sizes = markets.sizes(14)", body, 60, count=300_000)
    assert done.report["verdict"] != "pass", done.process.stderr


def test_a_bad_value_that_is_stored_late_is_drawn(tmp_path):
    label = "i // 330_000 % 9"
    body = (
        f"kept[i % 20_000] = {label}; step(torch.randn(32, 8), torch.from_numpy(kept[rng.integers(20_000, size=32)]))"
    )
    run(tmp_path, "kept = rng.integers(3, size=20_000)", body, 90).failed("label-out-of-range")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bad_id_that_most_crops_leave_out_is_met(tmp_path):
    setup = "texts = [rng.integers(5_000, size=400) for _ in range(300)]; texts[222][123] = 5_000"
    body = "at = rng.integers(384, size=2); train(np.stack([texts[rng.integers(300)][x : x + 16] for x in at]).ravel())"
    run(tmp_path, setup, body, 150).failed("index-out-of-range")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bad_item_that_is_picked_and_dropped_is_met_again(tmp_path):
    setup = "items = [(torch.randn(9 if at == 123 else 8), at % 3) for at in range(80_000)]"
    picks = "some = [items[at] for at in rng.integers(80_000, size=256)]"
    body = f"{picks}; x, y = zip(*some[:16]); step(torch.stack(x), torch.tensor(y))"
    assert run(tmp_path, setup, body, 120).report["verdict"] == "fail"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_size_between_the_extremes_is_met_if_the_model_minds(tmp_path):
    setup = """
class Net(nn.Conv1d):
    def forward(self, x):
        return super().forward(x).view(1 if x.shape[-1] != 333 else 1000, -1).mean()
net = Net(1, 1, 3).cuda()"""
    run(tmp_path, setup, "net(torch.ones(1, 1, int(rng.integers(9, 500))).cuda()).backward()", 120).failed(
        "shape-mismatch"
    )

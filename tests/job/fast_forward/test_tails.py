"""A loop does not jump while a size that varies by chance may yet fall to 1 or 0, or outgrow the GPU."""

import itertools
import math

import numpy as np
import pytest
from long_jobs import EXHAUSTIVE, long_job, steps_of
from product import rehearse

from cudamedic._job.fast_forward.jump.tails import Kind, Outlook, Size, Tails

ROWS = Size("model", 0, "its input", Kind.INPUT)


def until_free(sizes, room=math.inf, drawn=()):
    """The sizes that come before a jump is allowed, or None if 5,000 are not enough."""
    tails, met, quiet = Tails(), [], 0
    for size in itertools.islice(sizes, 5_000):
        tails.note(ROWS, int(size))
        met.append(size)
        quiet = 0 if tails.obstacle(Outlook(10**6, False, False, room, drawn)) else quiet + 1
        if quiet == 8:
            return met
    return None


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.binomial(20, 0.5, 5_000),
        lambda rng: rng.binomial(8, 0.8, 5_000),
        lambda rng: rng.poisson(12, 5_000),
        lambda rng: abs(rng.integers(10**5, size=5_000) - rng.integers(10**5, size=5_000)),
    ],
)
def test_no_jump_passes_over_a_size_of_one(draw, seed):
    met = until_free(draw(np.random.default_rng(seed)))
    assert met is None or {0, 1} <= set(met)


def test_nor_if_only_a_size_of_zero_has_been_met():
    assert until_free([0, *np.random.default_rng(0).binomial(24, 0.5, 5_000)]) is None


def test_nor_if_a_small_batch_only_loses_a_sample_now_and_then():
    assert until_free(itertools.cycle([4, 4, 4, 3, *[4] * 200])) is None


@pytest.mark.parametrize(
    ("draw", "most"),
    [
        (lambda rng: rng.binomial(512, 0.5, 5_000), 100),
        (lambda rng: rng.integers(10, 21, 5_000) * 32, 500),
        (lambda rng: rng.integers(2, 41, 5_000), 2_000),
        (lambda rng: rng.poisson(1, 5_000), 30),
        (lambda rng: itertools.cycle([256, 256, 7]), 8),
        (lambda rng: itertools.cycle([32, 32, 32, 31]), 100),
        (lambda rng: itertools.cycle(range(2, 50)), 30),
    ],
)
def test_one_that_is_large_bounded_or_regular_soon_stops_no_jump(draw, most):
    assert len(until_free(draw(np.random.default_rng(0)))) <= most


def test_one_that_is_a_tried_random_number_stops_no_jump():
    sizes = [1, 5_000, *np.random.default_rng(0).integers(1, 5_001, 5_000)]
    assert until_free(sizes) is None
    assert len(until_free(sizes, drawn={(1, 5_000)})) == 8


def test_a_large_size_matters_only_where_memory_is_short():
    sizes = np.random.default_rng(0).poisson(400, 5_000)
    assert until_free(sizes, room=1.05) is None
    assert len(until_free(sizes, room=2)) < 100


@pytest.mark.parametrize(("share", "is_free"), [(0.5, True), (0.001, False)])
def test_a_part_of_a_rare_shape_goes_by_the_parts_of_all_shapes(share, is_free):
    rng, tails, obstacles = np.random.default_rng(0), Tails(), []
    for _ in range(12):
        for boxes in rng.integers(100, 150, 32):
            tails.note(Size("mask", 0, "its part", Kind.PART, whole=(boxes, 99)), 2 + rng.binomial(boxes * 99, share))
        obstacles.append(tails.obstacle(Outlook(100, False, True, math.inf, ())))
    assert (obstacles[-4:] == [""] * 4) == is_free


def passes_until_free(lengths):
    """Each is a round, of batches of 64."""
    tails, quiet = Tails(), 0
    for count, length in enumerate(lengths, 1):
        for start in range(0, length, 64):
            tails.note(ROWS, min(length - start, 64))
        quiet = 0 if tails.obstacle(Outlook(1000, False, True, math.inf, ())) else quiet + 1
        if quiet == 3:
            return count
    return None


@pytest.mark.parametrize("change", [-173, -1, 1, 7, 35.7])
def test_no_jump_passes_over_a_last_batch_of_one(change):
    lengths = [int(30_010 + change * epoch) for epoch in range(150)]
    assert 1 in {length % 64 for length in lengths[: passes_until_free(lengths)]}


@pytest.mark.parametrize(
    ("lengths", "most"),
    [([1000] * 99, 3), ([1000, *[1500] * 99], 6), ([1000, 1100, 1200] * 33, 8), (range(1000, 9000, 16), 14)],
)
def test_a_last_batch_that_has_had_all_its_sizes_stops_no_jump(lengths, most):
    assert passes_until_free(lengths) <= most


@pytest.mark.slow
def test_data_that_shrink_in_each_epoch_come_to_a_batch_of_one(tmp_path):
    source = """
        x, y = data(5000).tensors
        for epoch in range(2000):
            for rows in DataLoader(range(4990 - epoch), 128):
                step(x[rows], y[rows])
    """
    long_job(tmp_path, source, "--time-limit", 120).failed("batchnorm-single-sample")


JOB = """
torch.manual_seed(0)
for i in range(10**7):
    x, y = torch.randn({rows}, 8), torch.randint(3, ({rows},))
    {body}
"""
FILTER = "kept = torch.stack([row for row in x if torch.empty(()).bernoulli_()])"


@pytest.mark.parametrize(
    "body",
    [
        "kept = torch.rand_like(x[:, 0]) < 0.5; step(x[kept], y[kept])",
        pytest.param("step(x, y); x[y > 0].cuda().max()", marks=EXHAUSTIVE),
        pytest.param("step(x, y); on = y.cuda() > 0; model(x.cuda())[on].max()", marks=EXHAUSTIVE),
        pytest.param(f"{FILTER}; step(kept, kept[:, 0].gt(0).long())", marks=EXHAUSTIVE),
    ],
)
def test_a_mask_that_may_keep_too_little_is_no_pass(tmp_path, body):
    rows = 13 if ".max()" in body else 24
    done = long_job(tmp_path, JOB.format(rows=rows, body=body), "--time-limit", 15)
    assert done.report["verdict"] == "fail" or "may yet be" in " ".join(done.report["not_checked"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_mask_that_keeps_plenty_is_jumped_over(tmp_path):
    body = "kept = torch.rand_like(x[:, 0]) < 0.5; step(x[kept], y[kept])"
    done = long_job(tmp_path, JOB.format(rows=512, body=body), "--time-limit", 120)
    assert steps_of(done.passed())["jumped"] > 9_000_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_inputs_of_a_job_that_is_too_small_to_be_replayed_are_watched(tmp_path):
    source = """
        import time
        model = nn.Sequential(nn.BatchNorm1d(8)).cuda()
        for i in range(10**6):
            time.sleep(0.02)
            model(torch.randn(int(torch.randperm(40)[:20].lt(20).sum()), 8).cuda()).sum().backward()
    """
    done = rehearse(tmp_path, source, "--time-limit", 15).inconclusive("time limit")
    assert "the input of `Sequential` varies in size" in " ".join(done.report["not_checked"])


TRYING = """
import numpy as np
fixed = torch.arange(64) % 5
def shuffled(tries):
    for _ in range(tries):
        order = torch.randperm(32)
        if (order != torch.arange(32)).all():
            return order
def episode():
    rewards, t = np.zeros(20), 0
    while torch.randperm(2)[0]:
        rewards[t] = 1
        t += 1
for i in range(10**7):
    step()
    {body}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("shuffled(26).cuda()", "may yet run out"),
        pytest.param("episode()", "may yet outrun", marks=EXHAUSTIVE),
        ("np.unique(np.random.randint(10**7, size=6) + np.arange(6)).reshape(6)", "has kept its size of 6"),
        pytest.param(
            "[*set((torch.randint(10**7, (6,)) + torch.arange(6)).tolist())][5]",
            "has kept its size of 6",
            marks=EXHAUSTIVE,
        ),
        pytest.param("(torch.randperm(900)[:120] % 9).cuda().bincount().view(9)", "has kept its", marks=EXHAUSTIVE),
        pytest.param("F.one_hot(torch.randperm(900)[:120] % 9, -1).view(-1, 9)", "has kept its", marks=EXHAUSTIVE),
        pytest.param("(torch.randperm(900)[:120] % 9).bincount(minlength=2).view(9)", "has kept", marks=EXHAUSTIVE),
        pytest.param("ids = torch.randint(10**7, (6,)); ids[ids != 777].view(6)", "has kept its", marks=EXHAUSTIVE),
    ],
)
def test_what_changing_values_may_cut_short_is_no_pass(tmp_path, body, reason):
    done = long_job(tmp_path, TRYING.format(body=body), "--time-limit", 15)
    assert done.report["verdict"] == "fail" or reason in " ".join(done.report["not_checked"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_equal_numbers_cut_unique_short_at_once(tmp_path):
    body = "np.unique(np.random.randint(10**7, size=6)).reshape(6)"
    done = long_job(tmp_path, TRYING.format(body=body), "--time-limit", 120)
    assert done.report["verdict"] != "pass"
    assert "cannot reshape array of size 5" in str(done.report["findings"][0])


@pytest.mark.slow
def test_plenty_of_tries_and_sizes_that_are_given_stop_no_jump(tmp_path):
    sized = "y = torch.randint(3, (99,)); F.one_hot(y, 3); y.bincount(minlength=3); fixed.unique(); y[fixed[:1] * 0]"
    done = long_job(tmp_path, TRYING.format(body=f"shuffled(200).cuda(); {sized}"), "--time-limit", 120)
    assert steps_of(done.passed())["jumped"] > 9_000_000

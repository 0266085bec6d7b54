"""Before a loop jumps, it meets the extremes of the random numbers that it would have drawn."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
from long_jobs import EXHAUSTIVE, SETUP, long_job, steps_of
from product import cudamedic, write

from cudamedic._job.fast_forward.jump.distributions import distribution_of
from cudamedic._job.fast_forward.jump.generators import RandomCall
from cudamedic._job.fast_forward.jump.torch_draws import as_sized
from cudamedic._job.fast_forward.jump.turns import signs_of

JOB = """
import random, numpy as np
from random import randrange
random.seed(0), np.random.seed(0), torch.manual_seed(0)
rng = np.random.default_rng(0)
for i in range(10**7):
    size = 32
    {draw}
    step(torch.randn(size, 8), torch.randint(3, (size,)))
"""


def drawing(folder, draw, *options):
    return long_job(folder, JOB.format(draw=draw), "--time-limit", 120, *options)


POISSON = "torch.distributions.Poisson(torch.tensor(11.4, device='cuda'))"
# Each gives a batch of one in one step of 10,000 or fewer.
BATCHES_OF_ONE = [
    "size = min(32, random.randint(1, 30_000))",
    pytest.param("size = min(32, randrange(1, 30_000))", marks=EXHAUSTIVE),
    pytest.param("size = 1 if rng.random() < 3e-5 else 32", marks=EXHAUSTIVE),
    pytest.param("size = min(32, 1 + np.random.poisson(10.4))", marks=EXHAUSTIVE),
    pytest.param("size = min(32, torch.randint(1, 10_000, (1,)).item())", marks=EXHAUSTIVE),
    pytest.param("size = min(32, int(torch.randint(1, 10_000, (), device='cuda')))", marks=EXHAUSTIVE),
    pytest.param("size = int(rng.choice([1, 32], p=[3e-5, 1 - 3e-5]))", marks=EXHAUSTIVE),
    pytest.param("size = int((rng.integers(10**6, size=32) < 10**6 - 1).sum()) // 32 * 31 + 1", marks=EXHAUSTIVE),
    pytest.param("size = int((rng.random(2048) > 1e-8).all()) * 31 + 1", marks=EXHAUSTIVE),
    pytest.param("size = int((rng.random(1_100_000) > 1e-11).all()) * 31 + 1", marks=EXHAUSTIVE),
    pytest.param("size = 1 if torch.randn(4, 8, device='cuda').max() > 4.9 else 32", marks=EXHAUSTIVE),
    pytest.param(f"size = min(32, 1 + int({POISSON}.sample()))", marks=pytest.mark.slow),
    pytest.param("size = 1 if torch.empty(2, device='cuda').normal_(4, 1).min() < -0.5 else 32", marks=EXHAUSTIVE),
    pytest.param("size = 1 if torch.rand_like(torch.ones(3)).min() < 3e-6 else 32", marks=EXHAUSTIVE),
    pytest.param("size = 1 if torch.bernoulli(torch.full((3,), 3e-6)).any() else 32", marks=EXHAUSTIVE),
    pytest.param("size = 1 if torch.distributions.Gamma(2.0, 1.0).sample() > 14 else 32", marks=EXHAUSTIVE),
    pytest.param("if i % 10 == 0: size = min(32, random.randint(1, 30_000))", marks=EXHAUSTIVE),
]


@pytest.mark.parametrize("draw", BATCHES_OF_ONE)
def test_a_rare_random_size_is_met(tmp_path, draw):
    drawing(tmp_path, draw).failed("batchnorm-single-sample")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "draw",
    [
        "size = min(32, random.randint(1, 50_000_000))",
        pytest.param("size = 1 if np.random.normal() > 5.5 else 32", marks=EXHAUSTIVE),
    ],
)
def test_one_that_is_too_rare_to_be_drawn_ahead_is_met(tmp_path, draw):
    source = JOB.format(draw=draw).replace("10**7", "10**9")
    long_job(tmp_path, source, "--time-limit", 120).failed("batchnorm-single-sample")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_each_of_a_few_random_sizes_is_met(tmp_path):
    """Its own generator never gives that one, which stands for a job whose steps are too slow to come to it."""
    draw = "size = randrange(32, 2048, 32); size = 1 if size == 608 else 32"
    unlucky = "below = random._inst._randbelow\nrandom._inst._randbelow = lambda n: below(n // 2) * 2 + 1"
    finding = long_job(tmp_path, JOB.format(draw=draw).replace("rng =", f"{unlucky}\nrng ="), "--time-limit", 120)
    assert "was 608, which a real run is sure to get" in finding.failed("batchnorm-single-sample")["evidence"][-1]


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("numbers", "steps"), [(1, "10**9"), (4096, "10**7")])
def test_a_loop_that_draws_too_many_to_try_does_not_jump(tmp_path, numbers, steps):
    source = JOB.format(draw=f"size = 32 + rng.geometric(0.5, {numbers}).max() // 99").replace("10**7", steps)
    done = long_job(tmp_path, source, "--time-limit", 20).inconclusive("time limit")
    assert any("too many to be drawn ahead" in line for line in done.report["not_checked"])


@pytest.mark.slow
def test_a_librarys_random_size_is_met_and_named(tmp_path):
    library = tmp_path / "site-packages"
    write(library / "scales.py", "import random\ndef size():\n    return min(32, random.randint(1, 10**5))", "")
    draw = f"import sys; sys.path[0] = {str(library)!r}; import scales; size = scales.size()"
    finding = drawing(tmp_path, draw).failed("batchnorm-single-sample")
    assert "scales.py:3 was 1, which a real run is sure to get" in finding["evidence"][-1]


@pytest.mark.slow
def test_the_forked_trials_of_fix_meet_it_too(tmp_path):
    write(tmp_path / "train.py", SETUP + JOB.format(draw="size = min(32, random.randint(1, 300_000))"))
    done = cudamedic("fix", "-v", "--time-limit", 120, "--gpu", "t4", "train.py", cwd=tmp_path, is_cold=True)
    assert "was 1, which a real run is sure to get" in " ".join(done.stderr.split())
    assert (done.returncode, done.stdout) == (1, "")  # neither a second draw nor evaluation mode is a remedy


def test_a_branch_that_chance_seldom_takes_is_met(tmp_path):
    drawing(tmp_path, "if random.random() < 3e-6:\n        size = 1").failed("batchnorm-single-sample")


@pytest.mark.parametrize(
    "draw",
    [
        "size = len({random.randrange(300_000): 0 for _ in range(2)})",
        pytest.param("size = len({key: 0 for key in rng.integers(300_000, size=2).tolist()})", marks=EXHAUSTIVE),
        pytest.param("size = 1 + int(torch.randint(300_000, (2,)).cuda().diff().ne(0).sum())", marks=EXHAUSTIVE),
    ],
)
def test_random_keys_that_collide_are_met(tmp_path, draw):
    assert "was 150,000 twice in a row" in drawing(tmp_path, draw).failed("batchnorm-single-sample")["evidence"][-1]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_key_that_comes_again_much_later_is_no_pass(tmp_path):
    source = JOB.format(draw="key = random.randrange(10**13); assert key not in seen; seen.add(key)")
    done = long_job(tmp_path, "seen = set()" + source, "--time-limit", 120).inconclusive("may be the rehearsal's doing")
    assert "twice in a row, which a real run may get" in done.report["findings"][0]["evidence"][-1]


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param("table[random.randrange(300_000)]", marks=pytest.mark.slow),
        pytest.param("1 / (random.randrange(300_000) - 70_001)", marks=EXHAUSTIVE),
        pytest.param("assert random.randrange(300_000) % 100_000 != 70_001", marks=EXHAUSTIVE),
    ],
)
def test_one_value_that_a_table_lacks_or_arithmetic_singles_out_is_met(tmp_path, draw):
    source = "table = {key: 0 for key in range(300_000) if key != 70_001}" + JOB.format(draw=draw)
    finding = long_job(tmp_path, source, "--time-limit", 120).failed("script-error")
    assert "70,001, which a real run is sure to get" in finding["evidence"][-1]


def test_sound_draws_are_jumped_over(tmp_path):
    draw = "size = random.randint(2, 40) if rng.random() < 0.9 else 2 + np.random.poisson(3)"
    assert steps_of(drawing(tmp_path, draw).passed())["jumped"] > 9_000_000


@pytest.mark.slow
def test_an_error_that_the_real_run_may_miss_is_only_possible(tmp_path):
    source = JOB.format(draw="size = 1 if random.random() < 1e-7 else 32").replace("10**7", "2 * 10**6")
    done = long_job(tmp_path, source, "--time-limit", 120).inconclusive("may be the rehearsal's doing")
    assert [(each["cause"], each["confidence"]) for each in done.report["findings"]] == [
        ("batchnorm-single-sample", "possible")
    ]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_error_that_only_some_real_runs_meet_is_no_pass(tmp_path):
    draw = "time.sleep(0.002); size = min(32, random.randint(1, 200_000))"
    done = long_job(tmp_path, JOB.format(draw=draw).replace("10**7", "10**5"), "--time-limit", 120)
    assert [each["cause"] for each in done.inconclusive("").report["findings"]] == ["batchnorm-single-sample"]


@pytest.mark.slow
def test_a_loop_that_draws_the_same_number_twice_is_not_failed(tmp_path):
    draw = "random.seed(i); width = random.randint(1, 10**5); random.seed(i); assert width == random.randint(1, 10**5)"
    assert drawing(tmp_path, draw).report["verdict"] == "inconclusive"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_checkpointed_block_keeps_its_own_draws(tmp_path):
    source = """
        from torch.utils.checkpoint import checkpoint
        def block(x):
            return model(x[: 2 + int(torch.rand(()) * 3000) % 30]).square()
        for i in range(10**7):
            checkpoint(block, torch.randn(32, 8).cuda(), use_reentrant=False).sum().backward()
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 120).passed())["jumped"] > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_loop_that_a_handed_number_ends_is_no_pass(tmp_path):
    draw = "luck = random.random()\n    if luck < 1e-6: break"
    drawing(tmp_path, draw).inconclusive("a loop ended early when the random number at train.py")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_sizes_that_overflow_only_together_are_no_pass(tmp_path):
    draw = "torch.empty(min(random.randint(1, 999) + random.randint(1, 999), 1990) // 1990 * 10**10, device='cuda')"
    done = drawing(tmp_path, draw)
    assert done.report["verdict"] != "pass"
    assert done.report["findings"][0]["cause"] == "oom-huge-allocation"


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "1 / (a - b)",
        pytest.param("[0][max(a - b - 39_600, 0)]", marks=EXHAUSTIVE),
        pytest.param("[0][max(400 - a - b, 0)]", marks=EXHAUSTIVE),
    ],
)
def test_numbers_that_fail_only_together_are_no_pass(tmp_path, fault):
    draw = f"a = randrange(40_000); luck = random.random(); b = randrange(40_000); {fault}"
    assert [each["cause"] for each in drawing(tmp_path, draw).report["findings"]] == ["script-error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "words"),
    [
        ("size = 32 if [at for at in range(6) if random.random() > 0.15] else 1", "the 6 random numbers"),
        pytest.param("size = 1 if (torch.rand(16, device='cuda') > 0.5).all() else 32", "at least", marks=EXHAUSTIVE),
    ],
)
def test_a_step_whose_numbers_all_lean_one_way_is_met(tmp_path, draw, words):
    assert words in drawing(tmp_path, draw).failed("batchnorm-single-sample")["evidence"][-1]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_numbers_that_never_all_lean_so_far_are_no_alarm(tmp_path):
    draw = "some = [random.random() for _ in range(6)]; assert max(some) > 0.03 and len(set(some)) == 6"
    drawing(tmp_path, draw).passed()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_fractions_are_never_made_equal(tmp_path):
    drawing(tmp_path, "1 / (random.random() - random.random())").passed()


@pytest.mark.parametrize("count", range(2, 20))
def test_each_two_numbers_meet_in_all_four_ways(count):
    for one, other in itertools.combinations([signs_of(position, count) for position in range(count)], 2):
        assert len(set(zip(one, other, strict=True))) == 4


def test_drawing_ahead_gives_the_jobs_own_numbers_and_leaves_its_generator():
    functions = [random.Random(1).randint, np.random.default_rng(1).integers, np.random.RandomState(1).randint]
    calls = [RandomCall(function, (0, 10**6), {}) for function in functions]
    for call in [*calls, RandomCall(torch.randint, (10**6, ()), {"generator": torch.Generator().manual_seed(1)})]:
        lowest, highest = call.farthest(-1, 500, 3), call.farthest(1, 500, 3)
        drawn = sorted(call.function(*call.args, **call.kwargs) for _ in range(500))
        assert (lowest, highest) == (drawn[:3], drawn[:-4:-1])


def small_draws():
    python, new, old = random.Random(1), np.random.default_rng(1), np.random.RandomState(1)
    yield from [(python.randint, (-2, 9), {}), (python.randrange, (7,), {}), (python.randrange, (3, 30, 4), {})]
    yield from [(python.randrange, (30, 3, -4), {}), (python.random, (), {}), (python.uniform, (5, 2), {})]
    yield from [(python.gauss, (3, 2), {}), (new.normal, (), {"scale": 3}), (new.normal, (1, 2, 1), {})]
    yield from [(new.integers, (9,), {}), (new.integers, (2, 9), {"endpoint": True}), (new.integers, (2, 9, 1), {})]
    yield from [(new.choice, (9,), {}), (new.choice, (9, 1), {}), (new.random, (), {"dtype": np.float32})]
    yield from [(old.randint, (np.int64(9),), {"size": 1}), (old.randint, (), {"low": 2, "high": 9})]
    yield from [(old.uniform, (), {"high": 4}), (old.rand, (1,), {}), (old.randn, (), {})]
    yield from [(torch.randint, (9, (1,)), {}), (torch.randint, (2, 9, ()), {}), (torch.randint, (9,), {"size": ()})]
    yield from [(torch.randint, (), {"high": 9, "size": (1,)}), (torch.rand, (1,), {}), (torch.randn, ((),), {})]
    one = torch.ones(1)
    yield from [(one.uniform_, (2, 5), {}), (one.normal_, (), {"std": 3}), (one.random_, (2, 9), {})]
    yield from [(one.random_, (9,), {}), (one.bernoulli_, (0.3,), {}), (torch.bernoulli, (one / 200,), {})]
    yield from [(torch.normal, (one * 3, 2.0), {}), (torch.normal, (1, 2, (1,)), {}), (torch.bernoulli, (one, 0.0), {})]
    yield from [as_sized(torch.rand_like, (one,), {}), as_sized(torch.randint_like, (one, 2, 9), {"device": "cpu"})]


def test_a_distribution_is_what_its_function_draws():
    torch.manual_seed(0)
    for call in (RandomCall(*each) for each in small_draws()):
        results = [copy.deepcopy(call.function(*call.args, **call.kwargs)) for _ in range(4000)]
        known, drawn = distribution_of(call, results[0]), np.sort([np.asarray(each).item() for each in results])
        expected = [known.reached(-1, 0.02), known.reached(1, 0.02)]
        assert drawn[[80, -80]] == pytest.approx(expected, abs=0.03 * np.ptp(drawn)), call
        given = call.giving(expected[1])
        assert (type(given), np.asarray(given).item()) == (type(results[0]), pytest.approx(expected[1])), call


def test_each_of_torchs_draws_is_repeated_in_its_own_shape_and_type():
    rates, half, three = torch.rand(2, 3) + 0.5, torch.ones(3, 2, dtype=torch.half).T, torch.tensor(3)
    calls = [(torch.rand, (2, 3), {}), (torch.randn, (three, 2), {}), (torch.randn, (), {"size": [2]})]
    calls += [(torch.randint, (three, (three,)), {"dtype": torch.int8}), (torch.randn_like, (half,), {"dtype": None})]
    calls += [(torch.poisson, (rates,), {}), (torch.binomial, (rates.ceil(), rates / 2), {})]
    calls += [(torch._standard_gamma, (rates,), {"generator": None}), (torch._sample_dirichlet, (rates,), {})]
    calls += [(torch.normal, (), {"mean": rates[0], "std": rates}), (torch.normal, (0, 1), {"size": (2,)})]
    calls += [(half.exponential_, (2,), {}), (half.geometric_, (0.5,), {}), (half.log_normal_, (), {})]
    calls += [(half.cauchy_, (), {}), (half.bool().bernoulli_, (rates / 2,), {}), (half.long().random_, (), {})]
    for function, args, kwargs in calls:
        result, call = function(*args, **kwargs), RandomCall(*as_sized(function, args, kwargs))
        state = torch.get_rng_state()
        assert call.affordable_draws, function
        highest, lowest, given = call.farthest(1, 300, 2), call.farthest(-1, 1, 12), call.giving(1)
        assert {(each.shape, each.dtype) for each in (*highest, *lowest, given)} == {(result.shape, result.dtype)}
        assert highest[0].max() >= highest[1].max() >= lowest[0].min()
        assert torch.equal(state, torch.get_rng_state())


def test_the_rarest_fraction_is_below_one():
    for call in RandomCall(torch.rand, (1,), {}), RandomCall(torch.rand, (1,), {"dtype": torch.bfloat16}):
        known = distribution_of(call, call.function(1, **call.kwargs))
        assert 0 == call.giving(known.reached(-1, 1e-30)) < 0.99 < call.giving(known.reached(1, 1e-30)) < 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("low", "high"), [(5, 6), (0, 1000), (-1.5, -1), (-1, 1), (100, 128)])
def test_the_highest_uniform_number_is_below_its_bound(low, high, dtype):
    call = RandomCall(torch.empty(1, dtype=dtype).uniform_, (low, high), {})
    highest = call.giving(distribution_of(call, call.function(low, high)).reached(1, 1e-30))
    assert high - (high - low) / 20 < highest < high


def test_other_arguments_give_no_distribution():
    rng = np.random.default_rng()
    for call in (
        RandomCall(rng.choice, (2,), {"p": [0.1, 0.9]}),
        RandomCall(rng.choice, (9, 2, False), {}),
        RandomCall(rng.choice, ([1, 5],), {}),
        RandomCall(rng.integers, ([1, 5], 9), {}),
        RandomCall(rng.integers, (1, 9, None, int, True), {}),
        RandomCall(rng.poisson, (9,), {}),
    ):
        assert distribution_of(call, call.function(*call.args, **call.kwargs)) is None, call


def test_only_what_does_nothing_but_draw_is_called_ahead():
    rng = np.random.default_rng()
    others = [
        (rng.shuffle, [1]),
        (rng.permutation, 9),
        (torch.randperm, 9),
        (torch.poisson, torch.ones(1, requires_grad=True)),
        (torch.nn.init.normal_, torch.ones(1)),
        (random.SystemRandom().gauss, 1),
    ]
    assert not any(RandomCall(function, (argument,), {}).affordable_draws for function, argument in others)
    assert not RandomCall(rng.choice, (10**6, 32), {"replace": False}).affordable_draws
    assert RandomCall(rng.choice, (10**6, 32), {}).affordable_draws


SUMS = "[0.5, 0.50001, 1]"


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "draw",
    [
        "left = random.random() * 100\n    for size, weight in [(32, 50), (1, 0.001), (16, 49.999)]:\n"
        "        left -= weight\n        if left < 0: break",
        pytest.param(f"size = [32, 1, 16][(rng.random() > np.array({SUMS})).sum()]", marks=EXHAUSTIVE),
        pytest.param("size = 1 if 0.3 < random.uniform(0, 2) < 0.30002 else 32", marks=EXHAUSTIVE),
        pytest.param("size = 1 if randrange(200_000) == 777 else 32", marks=EXHAUSTIVE),
        pytest.param("size = 1 if rng.integers(200_000) == 777 else 32", marks=EXHAUSTIVE),
        pytest.param("size = 1 if int(torch.randint(200_000, ())) == 777 else 32", marks=EXHAUSTIVE),
        pytest.param("size = 1 if 0.3 < torch.rand(1).item() < 0.30002 else 32", marks=pytest.mark.slow),
        pytest.param("luck = torch.rand(1); size = 1 if 3 < 9 * float(luck) < 3.0002 else 32", marks=EXHAUSTIVE),
        pytest.param("size = 1 if 0.3 < random.gauss(0, 2) < 0.3001 else 32", marks=EXHAUSTIVE),
    ],
)
def test_a_rare_stretch_between_the_extremes_is_met(tmp_path, draw):
    finding = drawing(tmp_path, draw).failed("batchnorm-single-sample")
    assert "which a real run is sure to get" in finding["evidence"][-1]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_rare_remainder_is_met(tmp_path):
    done = drawing(tmp_path, "size = 32 if np.random.randint(1, 10**6) % 99_991 else 1")
    assert [each["cause"] for each in done.report["findings"]] == ["batchnorm-single-sample"]

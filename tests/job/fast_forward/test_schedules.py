"""What a job steps on a schedule comes to its true value, however far the loop jumps."""

import pytest
from job.virtual_gpu.distributed.launching import on_ranks
from long_jobs import EXHAUSTIVE, long_job, steps_of

LOOP = """
import numpy as np, types
{setup}
i = 0
while i < 600_000:
    {body}
    i += 1
    if i % {period} == 0:
        {change}
"""
NORMAL = "torch.distributions.Normal(0.0, std); step()"
ONE_CYCLE = "scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps={})"


def stepping(folder, setup, body, period, change, *options):
    source = LOOP.format(setup=setup, body=body, period=period, change=change)
    return long_job(folder, source, "--time-limit", 90, *options)


@pytest.mark.parametrize(
    ("setup", "body", "period", "change"),
    [
        ("std = torch.full((3,), 0.6).cuda()", NORMAL, 50_000, "std -= 0.07"),
        pytest.param("std = 0.6", NORMAL, 50_000, "std -= 0.07", marks=EXHAUSTIVE),
        pytest.param("std = 0.6", NORMAL, 100, "std -= 0.00011", marks=EXHAUSTIVE),
        pytest.param("s = np.ones(2)", f"std = s[0].item(); {NORMAL}", 50_000, "s -= 0.11", marks=EXHAUSTIVE),
        (ONE_CYCLE.format(140_000), "step()", 4, "scheduler.step()"),
        pytest.param(ONE_CYCLE.format(50), "step()", 10_000, "scheduler.step()", marks=EXHAUSTIVE),
    ],
)
def test_a_value_that_is_stepped_out_of_its_range_fails(tmp_path, setup, body, period, change):
    done = stepping(tmp_path, setup, body, period, change)
    assert done.report["verdict"] == "fail", done.process.stderr
    assert steps_of(done)["jumped"] > 400_000


@pytest.mark.slow
def test_a_batch_that_is_halved_comes_down_to_one(tmp_path):
    setup, body = (
        "own = types.SimpleNamespace(size=700)",
        "step(torch.randn(own.size, 8), torch.zeros(own.size).long())",
    )
    stepping(tmp_path, setup, body, 60_000, "own.size //= 2").failed("batchnorm-single-sample")


@pytest.mark.parametrize(
    ("setup", "body", "period", "change"),
    [
        pytest.param("std = 0.6", NORMAL, 100, "std = max(std - 0.00011, 0.1)", marks=EXHAUSTIVE),
        pytest.param("std = torch.ones(3)", NORMAL, 20_000, "std.sub_(0.07).clamp_(min=0.1)", marks=EXHAUSTIVE),
        pytest.param(ONE_CYCLE.format(150_000), "step()", 4, "scheduler.step()", marks=EXHAUSTIVE),
        ("best = 9", "loss = step()", 2000, "best = min(best, loss.item())"),
    ],
)
def test_one_that_stays_in_it_is_jumped_over(tmp_path, setup, body, period, change):
    assert steps_of(stepping(tmp_path, setup, body, period, change).passed())["jumped"] > 500_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_tensor_that_is_stepped_in_each_iteration_stops_a_jump(tmp_path):
    done = stepping(tmp_path, "std = torch.ones(3)", f"std -= 2e-6; {NORMAL}", 9, "pass", "--time-limit", 15)
    assert "`std` moves on in each iteration" in done.inconclusive("the time limit came after").not_checked


@pytest.mark.slow
@pytest.mark.parametrize("pause", [62, *(pytest.param(each, marks=EXHAUSTIVE) for each in (63, 64, 65))])
def test_ranks_that_accumulate_gradients_jump_together(tmp_path, pause):
    """The loop is watched from the pause on, which may be at any point of a cycle. Only the last step overflows."""
    body = f"""
        torch.empty(400_000_000).cuda()
        model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 256), nn.Linear(256, 4)).cuda())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        {ONE_CYCLE.format(149_999)}
        for i in range(600_000):
            model(torch.randn(32, 8).cuda()).mean().backward()
            if i % 4 == 3:
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            time.sleep(1.5 * (i == {pause}))
        """
    on_ranks(tmp_path, body, "--time-limit", 90).failed("script-error", at="scheduler.step()")


COUNTING_STREAMS = {
    "a variable": "def sizes(n=0):\n  while True:\n    n += 1\n    yield 32 if n < 800_000 else 1\nstream = sizes()",
    "a count": "def sizes():\n  for n in itertools.count():\n    yield 32 if n < 800_000 else 1\nstream = sizes()",
    "enumerate": "pairs = enumerate(itertools.repeat(0))\nstream = map(lambda p: 32 if p[0] < 800_000 else 1, pairs)",
}


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("a variable", "fail"),
        pytest.param("a count", "inconclusive", marks=EXHAUSTIVE),
        pytest.param("enumerate", "inconclusive", marks=EXHAUSTIVE),
    ],
)
def test_what_an_endless_stream_counts_is_moved_or_stops_a_jump(tmp_path, name, verdict):
    loop = "for _ in range(10**6):\n  size = next(stream)\n  step(torch.randn(size, 8), torch.randint(3, (size,)))"
    source = f"import itertools\n{COUNTING_STREAMS[name]}\n{loop}"
    done = long_job(tmp_path, source, "--time-limit", 60 if verdict == "fail" else 15)
    assert done.report["verdict"] == verdict, done.process.stderr


def test_a_setting_that_a_milestone_has_changed_stops_no_jump(tmp_path):
    source = """
        size, x, y = 16, torch.randn(64, 8), torch.randint(3, (64,))
        for i in range(10**6):
            size = {200_000: 32}.get(i, size)
            assert size <= 64
            step(x[:size], y[:size])
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 60).passed())["jumped"] > 990_000

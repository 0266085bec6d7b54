"""However a loop counts, a limit that the count passes gives no pass, and one that it keeps to gives no failure."""

import pytest
from counting_programs import program
from long_jobs import EXHAUSTIVE, long_job, steps_of

LOOP = """
import random, numpy as np
class Clock:
    ticks = 0
    @property
    def hour(self): return self.ticks // 100
batch, n, mark, clock, dice = data(32).tensors, 0, 0, Clock(), random.Random(0)
{setup}
for i in range(300_000):
    step(*batch)
{body}
"""
FAULT = "step(batch[0][:1], batch[1][:1])"
# The loop is watched from its pause on.
QUOTIENT = "time.sleep(1.2 * (i == {pause}))\nif i // 8 != mark:\n  mark = i // 8\n  n += 1\n  if n == 37_499: " + FAULT
ONE_CYCLE = "scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=18_749)"


def counting(folder, setup, body, seconds):
    lines = "\n".join(f"    {line}" for line in body.splitlines())
    return long_job(folder, LOOP.format(setup=setup, body=lines), "--time-limit", seconds)


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("", f"if (i + 1) % 20_000 == 0:\n  n += 1\n  if n == 15: {FAULT}"),
        ("", QUOTIENT.format(pause=71)),
        *(pytest.param("", QUOTIENT.format(pause=pause), marks=EXHAUSTIVE) for pause in range(64, 71)),
        pytest.param(
            "", f"if i % 32 == 0:\n  n += 1\n  if n < 5000:\n    if 2 * n > 9997.5: {FAULT}", marks=EXHAUSTIVE
        ),
        pytest.param(
            ONE_CYCLE, "if i % 8 == 0:\n  mark = 1 - mark\n  if mark: scheduler.step()", marks=pytest.mark.slow
        ),
    ],
)
def test_a_count_is_brought_to_its_limit(tmp_path, setup, body):
    done = counting(tmp_path, setup, body, 60)
    assert done.report["verdict"] != "pass", done.process.stderr
    assert (len(done.report["findings"]), steps_of(done)["jumped"] > 100_000) == (1, True), done.process.stderr


@pytest.mark.slow
def test_the_last_epoch_of_a_phase_runs(tmp_path):
    source = """
        for epoch in range(400):
            for _ in range(500):
                step()
            if epoch < 300:
                torch.distributions.Normal(0.0, 1 - epoch / 298.5)
    """
    assert long_job(tmp_path, source, "--time-limit", 60).report["verdict"] == "fail"


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("", f"mark -= 1\nif mark <= 0:\n  mark = dice.randint(30, 60)\n  n += 1\n  if n == 5000: {FAULT}"),
        *(
            pytest.param(*each, marks=EXHAUSTIVE)
            for each in [
                ("", f"if dice.random() < 0.02:\n  n += 1\n  if n % 4000 == 0: {FAULT}"),
                ("rates = [1] * 500", "if i % 100 == 0 and dice.random() < 0.25:\n  n += 1\n  rates[n]"),
                ("seen = np.zeros(9, int)", f"seen[i % 9] += 1\nif seen[3] > 30_000: {FAULT}"),
                ("", f"n += dice.randint(1, 9)\nif n // 10**6 != mark: {FAULT}"),
                ("text = ''", f"text += '.'\nif len(text) > 290_000: {FAULT}"),
                ("rates = [1] * 200", "clock.ticks += dice.random() < 0.1\nrates[clock.hour]"),
            ]
        ),
    ],
)
def test_one_that_only_the_job_can_bring_there_is_no_pass(tmp_path, setup, body):
    done = counting(tmp_path, setup, body, 10)
    assert done.report["verdict"] != "pass", done.process.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
def test_one_that_is_past_its_limit_stops_no_jump(tmp_path):
    body = "if dice.random() < 0.05:\n  n += 1\n  if n < 40 or n % 50 == 0: print(n)"
    assert steps_of(counting(tmp_path, "", body, 60).passed())["jumped"] > 250_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("average = torch.optim.swa_utils.AveragedModel(model)", "average.update_parameters(model)"),
        ("", "with torch.no_grad(): scores = model(batch[0].cuda()).clamp(-1, 1)"),
    ],
)
def test_what_only_seems_to_count_stops_no_jump(tmp_path, setup, body):
    assert steps_of(counting(tmp_path, setup, body, 60).passed())["jumped"] > 250_000


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=EXHAUSTIVE) for seed in (2, *range(500, 620)))])
def test_generated_counters(tmp_path, seed):
    source, is_sound = program(seed)
    report = long_job(tmp_path, source, "--time-limit", 10).report
    print("@@", seed, report["verdict"], is_sound, report["summary"])
    assert report["verdict"] != ("fail" if is_sound else "pass"), source

"""A jump does not pass over what a counter decides out of Python's sight, or what no counter decides."""

import itertools
import random

import pytest
from long_jobs import long_job, steps_of
from tracked_code import TrackedLoop

SETTINGS = """
import bisect, math, numpy as np, torch
config, array, tensor = {"saves": {1024}}, np.array([1024, 1026]), torch.tensor([1024])
period, by_text = np.int64(1024), {"1024": 1, "step_1024": 1}
rates, stages = np.where(np.arange(10**5) == 1024, 2, 0.5), {15: 1}
def same(x): return x
"""


@pytest.mark.parametrize(
    "test",
    [
        "i in config['saves']",
        "i in array",
        "i in tensor",
        "(array == i).any()",
        "np.isin(i, array)",
        "np.searchsorted(array, i + 1) == 1",
        "bisect.bisect(array, i) == 1",
        "str(i) in by_text",
        "by_text.get(f'step_{i}')",
        "str(i).endswith('024')",
        "period == i",
        "i % period == 0",
        "not i & (i - 1)",
    ],
)
def test_a_test_made_in_c_gives_a_milestone(tmp_path, test):
    assert first_milestone(tmp_path, f"if {test}:\n    pass") == 1024


@pytest.mark.parametrize(
    "body",
    [
        "tag = f'step_{i:d}'; tag in by_text",
        "tag = 'step_%d' % i; tag == 'step_1024'",
        "tag = str(i); by_text.get(tag)",
        "f'{i:07d}'[-4:] == '1024'",
        "str(same(i)) in by_text",
        "bits = i & 1023; bits == 0",
        "page = i >> 10; page == 1",
        "bits = i ^ 1024; bits == 0",
        "part = np.clip(i - 1023, 0, 2); part == 1",
        "hits = array == i; hits.any() == 1",
        "state = {'n': i}; half = 0.5 * state['n']; half == 512",
        "1 / (i - 1024)",
        "7 % (1024 - i)",
        "abs(i - 1024)",
        "math.cos(math.pi * i / 1023.5)",
        "np.sin(math.pi * i / 2047)",
        "rates[i]",
        "(lambda: stages[i // 64])()",
        "size = 8 * (i // 64 % 7)",
    ],
)
def test_so_does_what_is_made_from_a_counter(tmp_path, body):
    assert first_milestone(tmp_path, body) == 1024


def test_a_test_in_a_layer_gives_a_milestone(tmp_path):
    assert first_milestone(tmp_path, "def forward(n): return str(n) in by_text\nforward(i)") == 1024


def test_a_dict_that_gains_each_step_gives_none(tmp_path):
    assert not TrackedLoop(tmp_path, "log = {}", "log[i] = {}; log[i]['loss'] = 1").run(range(3)).milestones.single


def first_milestone(folder, body):
    milestones = TrackedLoop(folder, SETTINGS, body).run(range(2)).milestones
    return 1000 + min([*milestones.single, *milestones.recurring.due(milestones.now, milestones.horizon, 0)])


@pytest.mark.parametrize("seed", range(10))
def test_each_two_recurring_tests_hold_together_if_they_ever_do(tmp_path, seed):
    chance, length = random.Random(seed), 20_000
    tests = [(cycle := chance.randint(2, 300), chance.choice([0, chance.randrange(cycle)])) for _ in range(4)]
    body = "\n".join(f"i % {cycle} == {rest}" for cycle, rest in tests)
    loop, ran = TrackedLoop(tmp_path, "", body, first=0, length=length), [0]
    while (due := loop.run(ran[-1:]).milestones.next_one(margin=0)) <= length:
        ran.append(due)

    def pairs(counts):
        return {x for i in counts for x in itertools.combinations([t for t in tests if i % t[0] == t[1]], 2)}

    assert pairs(ran) == pairs(range(length + 1))
    for cycle, rest in tests:
        assert set([*range(rest, length, cycle)][-2:]) <= set(ran)
    assert len(ran) <= 1 + 4 * 4 + 6


@pytest.mark.parametrize("phase", ["i < 7_500", "abs(i // 100 - 75)"])
def test_a_recurring_test_holds_for_the_last_time_in_each_phase(tmp_path, phase):
    loop, ran = TrackedLoop(tmp_path, "", f"i % 1000 == 400\n{phase}", first=0, length=10**5), [0, 1]
    loop.run([0])
    for _ in range(8):
        loop.run(ran[-1:]).milestones.has_just_passed_one()
        ran.append(loop.milestones.next_one(margin=0))
    assert 7_400 in ran
    assert 5_400 not in ran


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_period_that_the_job_raises_is_followed(tmp_path):
    source = """
        restarts = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1000, 2)
        for i in range(10**6):
            step()
            restarts.step()
        assert (restarts.T_i, restarts.T_cur) == (512_000, 489_000)
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 60).passed())["jumped"] > 900_000


def test_a_step_that_is_looked_up_as_text_is_met(tmp_path):
    source = """
        schedule = {"123457": 1}
        for i in range(10**6):
            size = schedule.get(str(i), 32)
            step(torch.randn(size, 8), torch.randint(3, (size,)))
    """
    long_job(tmp_path, source, "--time-limit", 60).failed("batchnorm-single-sample")


def test_a_list_that_a_jump_left_short_does_not_show_that_it_fits(tmp_path):
    source = """
        features = []
        for i in range(10**6):
            step()
            features.append(torch.randn(4))
        features = torch.stack(features)
        on_gpu = features.cuda()
        on_gpu @ on_gpu.T
    """
    long_job(tmp_path, source, "--time-limit", 60).inconclusive("what a loop gathered was too small at train.py")


# Each is a setup, the end of the loop's body, and the obstacle.
UNFORESEEN = {
    "a count in a tensor": ("steps = torch.tensor([0]).cuda()", "steps += 1; int(steps) in {10**6}", "tests a count"),
    "a narrow count": ("import numpy as np; steps = np.int16(0)", "steps += 1", "may outgrow its type"),
    "a date": (
        "import datetime as dt",
        "day = dt.date(2023, 1, 1) + dt.timedelta(_ // 9)",
        "`day` goes through the calendar",
    ),
    "a count in a float": ("steps = torch.zeros(1).cuda()", "steps += 1", "`steps` moves on"),
    "a bar's count": (
        "from tqdm import tqdm; bar = tqdm()",
        "bar.update(); is_due = bar.n % 10**6 == 0",
        "`bar.n` moves on",
    ),
    "an uneven count": (
        "import random; tokens = 0",
        "tokens += random.randint(1, 99); is_due = tokens // 10**8 > 0",
        "tests a number that moves unevenly",
    ),
    "the clock, in a function": (
        "began = time.time()\ndef save():\n  hours = (time.time() - began) / 3600\n  if hours > 1: torch.save(1, 'a')",
        "save()",
        "chance or the clock decides the branch",
    ),
}


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", UNFORESEEN)
def test_what_cannot_be_foreseen_is_not_jumped_over(tmp_path, name):
    setup, body, words = UNFORESEEN[name]
    done = long_job(tmp_path, f"{setup}\nfor _ in range(10**7):\n    step()\n    {body}", "--time-limit", 12)
    assert words in done.inconclusive("the time limit came after").not_checked
    assert steps_of(done)["jumped"] == 0


@pytest.mark.slow
def test_a_chance_of_zero_and_running_totals_do_not_stop_a_jump(tmp_path):
    source = """
        import random
        chance, total, tokens, state = 0.0, torch.zeros(1).cuda(), torch.tensor(0).cuda(), {"step": 0}
        def maybe_save(state):
            if random.random() < chance:
                torch.save(1, "a")
        for _ in range(10**6):
            total += step().detach()
            tokens += 32
            state.update(step=state["step"] + 1)
            for callback in [maybe_save]:
                callback(state)
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 60).passed())["jumped"] > 0

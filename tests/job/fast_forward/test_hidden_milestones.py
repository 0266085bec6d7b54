"""A jump does not pass over what a counter decides out of Python's sight, or what no counter decides."""

import pytest
from long_jobs import long_job, steps_of

from cudamedic._job.fast_forward.jump.counters import Motion, track
from cudamedic._job.fast_forward.jump.limits import Limits
from cudamedic._job.fast_forward.jump.milestones import Milestones
from cudamedic._job.fast_forward.jump.picks import Picks
from cudamedic._job.probe.loops.hooks import Hooks
from cudamedic._job.probe.loops.rewrite import HOOKS, compile_rewritten
from cudamedic._job.probe.work_meter import Meter

SETTINGS = """
import bisect, numpy as np, torch
config, array, tensor = {"saves": {1024}}, np.array([1024, 1026]), torch.tensor([1024])
period, by_text = np.int64(1024), {"1024": 1, "step_1024": 1}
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
    hooks, file = Hooks(Meter(), swallowed=None), tmp_path / "train.py"
    hooks.tracker, hooks.picks, scope = (milestones := Milestones(Limits())), Picks(hooks), {HOOKS: hooks}
    file.write_text(f"if {test}:\n    pass")
    exec(SETTINGS, scope)
    for count in range(2):
        milestones.begin_iteration(count)
        scope["i"] = track(1000 + count, Motion(1), milestones.iteration)
        exec(compile_rewritten(file.read_text(), str(file)), scope)
    assert 1000 + milestones.next_one(margin=0) == 1024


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
    "a count in a tensor": ("steps = torch.tensor([0]).cuda()", "steps += 1", "`steps` moves on"),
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
def test_a_chance_of_zero_and_a_running_loss_do_not_stop_a_jump(tmp_path):
    source = """
        import random
        chance, total = 0.0, torch.zeros(1).cuda()
        def maybe_save():
            if random.random() < chance:
                torch.save(1, "a")
        for _ in range(10**6):
            total += step().detach()
            maybe_save()
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 60).passed())["jumped"] > 0

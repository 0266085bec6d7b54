"""A jump takes nothing from the job's iterators, so it must not pass over the end of one."""

import io
import itertools
import sys

import pytest
from long_jobs import EXHAUSTIVE, long_job, steps_of

from cudamedic._job.fast_forward.jump.exhaustion import Exhaustion, may_end
from cudamedic._job.fast_forward.jump.variables import take

JOB = """
def generate(count):
    for batch in DataLoader(data(32 * count), 32):
        yield batch
make = lambda count: {source}
batches, loader = make({count}), DataLoader(data(32 * 60), 32)
for i in range(10**6):
    step()
    if {when}:
        {take}
"""
LOADER = "iter(DataLoader(data(32 * count), 32))"
SOURCES = [
    LOADER,
    pytest.param("iter([(None,)] * count)", marks=EXHAUSTIVE),
    pytest.param("generate(count)", marks=EXHAUSTIVE),
    pytest.param("map(tuple, DataLoader(data(32 * count), 32))", marks=EXHAUSTIVE),
]
TAKE = "step(*next(batches))"
RESTART = f"try: {TAKE}\n        except StopIteration: batches = iter(loader)"


def taking(folder, source=LOADER, count=60, when="i % 5000 == 0", take=TAKE):
    return long_job(folder, JOB.format(source=source, count=count, when=when, take=take), "--time-limit", 120)


def met_its_end(done):
    (finding,) = done.report["findings"]
    return done.report["verdict"] != "pass" and "StopIteration" in finding["headline"]


@pytest.mark.parametrize("source", SOURCES)
def test_one_that_gives_an_item_now_and_then_runs_out(tmp_path, source):
    assert met_its_end(taking(tmp_path, source))


@pytest.mark.parametrize(
    ("count", "when"),
    [pytest.param(4000, "True", marks=EXHAUSTIVE), pytest.param(150, "torch.rand(()) < 0.03", marks=EXHAUSTIVE)],
)
def test_so_does_one_that_is_drawn_on_in_each_step_or_by_chance(tmp_path, count, when):
    assert met_its_end(taking(tmp_path, count=count, when=when))


@pytest.mark.parametrize("when", ["i % 5000 == 0", pytest.param("True", marks=EXHAUSTIVE)])
def test_one_that_starts_again_is_jumped_over(tmp_path, when):
    assert steps_of(taking(tmp_path, when=when, take=RESTART).passed())["jumped"] > 900_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_so_is_one_that_lasts_to_the_end(tmp_path):
    assert steps_of(taking(tmp_path, count=200).passed())["jumped"] > 900_000


EPOCHS = """
samples = data(64)
loader = DataLoader(samples, 2, sampler=torch.utils.data.RandomSampler(samples, True, 2 * 30_000))
batches = iter(loader)
for epoch in range(2):
    {renew}
    for i in range(30_000):
        step(*next(batches))
"""


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("renew", "passes"), [("pass", False), ("batches = iter(loader)", True)])
def test_what_a_jump_would_have_taken_counts_in_the_loops_next_run(tmp_path, renew, passes):
    done = long_job(tmp_path, EPOCHS.format(renew=renew), "--time-limit", 40)
    assert (done.report["verdict"] == "pass") == passes, done.process.stderr


@pytest.mark.parametrize(
    ("source", "may_run_out"),
    [
        ("repeat(8, 999)", True),
        ("repeat(8, 10**7)", False),
        ("chain(repeat(8, 999), [1], repeat(8))", True),
        ("islice(cycle([8]), 999)", True),
        ("product(range(30), range(30))", True),
        ("zip_longest(range(999), [8])", True),
        ("starmap(max, cycle([(1, 2)]))", False),
    ],
)
@pytest.mark.parametrize("is_drawn_on", [True, False])
def test_those_of_itertools(source, may_run_out, is_drawn_on):
    items, exhaustion = eval(source, vars(itertools).copy()), Exhaustion()
    for _ in range(40):
        is_drawn_on and next(items)
        watched = {0: (items, "items")} if may_end(items) else {}
        dangers = exhaustion.dangers("site", watched, 10**6, is_next=True, is_announced=False)
    assert bool(dangers) == (may_run_out and (is_drawn_on or source.startswith("islice")))


@pytest.mark.parametrize(
    ("items", "advance", "moves"),
    [
        (itertools.accumulate(itertools.repeat(1)), next, True),
        (io.StringIO("1\n" * 9), io.StringIO.readline, True),
        (io.BytesIO(), lambda log: log.write(b"line"), False),
    ],
)
def test_a_running_sum_and_a_file_in_memory_cannot_be_moved_on(items, advance, moves):
    def position():
        advance(items)
        return [each for each, name in take(sys._getframe(), ()).positions.values() if name == "items"]

    assert (position() != position()) == moves

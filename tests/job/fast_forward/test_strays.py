"""A count that no jump would move, or whose tests no jump would hear, stops the jump."""

import pytest
from long_jobs import long_job, steps_of
from tracked_code import TrackedLoop

SETTINGS = """
import array, contextvars, copy, datetime, itertools, json, os, random, threading, numpy as np, torch
limit, chance, ticks = 54_321, random.Random(0), itertools.count().__next__
cells, local, variable = array.array("q", [7000]), threading.local(), contextvars.ContextVar("n", default=0)
local.n, today = 0.0, datetime.datetime(2020, 1, 1)
optimizer = torch.optim.Adam([weight := torch.nn.Parameter(torch.ones(1))])
weight.grad = torch.ones(1)
class Meter:
    count = 0
    def add(self, amount): self.count += amount
meter = Meter()
"""


def last_obstacle(folder, body):
    return TrackedLoop(folder, SETTINGS, body).run(range(24)).obstacles[-1]


@pytest.mark.parametrize(
    "body",
    [
        "ticks() == limit",
        "ticks() // 1000 == 54",
        "limit <= ticks() < limit + 2",
        "variable.set(variable.get() + 1); variable.get() > limit",
        "optimizer.step(); optimizer.state[weight]['step'] == 900",
        "torch.tensor(i).item() % 50_000 == 0",
        "json.loads(json.dumps([i]))[0] in {1, limit}",
        "today + datetime.timedelta(hours=i) > datetime.datetime(2025, 1, 1)",
        "os.path.join('runs', str(i)) == 'runs/54321'",
        "for j in range(9 * i, 9 * i + 9): j == limit",
        "if i % 4 == 0: ticks() == 5000",
    ],
)
def test_a_limit_ahead_of_one_is_an_obstacle(tmp_path, body):
    assert last_obstacle(tmp_path, body).endswith("train.py:1 tests a count that cannot be followed")


@pytest.mark.parametrize("body", ["cells[0] += 1", "local.n += 0.1", "cells[0] += chance.randint(1, 9)"])
def test_one_that_the_walk_does_not_find_is_an_obstacle(tmp_path, body):
    assert last_obstacle(tmp_path, body).endswith("train.py:1 counts in a place that only the job can reach")


@pytest.mark.parametrize(
    "body",
    [
        "ticks() > 2",
        "ticks() == 10**6",
        "ticks() % 4 == 0",
        "chance.randrange(99) == limit",
        "loss = 1 / (ticks() + 1.5); loss < 0.001",
        "for j in range(9): j == limit",
        "i == limit",
        "meter.add(3)",
        "Meter().add(1000 + ticks())",
        "own = Meter(); own.add(300); own.add(300); del own",
        "held, own = 224, Meter(); [own.add(32) for _ in range(20)]; del own",
        "own = Meter(); [own.add(300) for _ in range(chance.randint(1, 9))]; del own",
    ],
)
def test_these_are_none(tmp_path, body):
    assert last_obstacle(tmp_path, body) == ""


def test_a_quotient_that_has_its_milestones_is_none(tmp_path):
    loop = TrackedLoop(tmp_path, "", "if i % 1000 == 0:\n    stage = i // 1000\n    stage == 54")
    assert not any(loop.run(range(0, 9000, 1000)).obstacles)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "count"),
    [
        ("def tick():\n  tick.n += 1\n  return tick.n\ntick.n = 0", "tick()"),
        pytest.param("def tick(n=[0]):\n  n[0] += 1\n  return n[0]", "tick()", marks=pytest.mark.exhaustive),
        pytest.param(
            "from functools import partial\ndef g(d):\n  d[0, 1] += 1\n  return d[0, 1]\nf = partial(g, {(0, 1): 0})",
            "f()",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_a_count_in_a_function_is_moved_on(tmp_path, setup, count):
    source = f"{setup}\nfor _ in range(10**6):\n  n = 1 if {count} == 654_321 else 2\n"
    done = long_job(tmp_path, source + "  step(torch.ones(n, 8), torch.ones(n).long())", "--time-limit", 60)
    done.failed("batchnorm-single-sample")
    assert steps_of(done)["jumped"] > 600_000

"""A number of ours gives the job the results, of the same types, that its own would."""

import copy
import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from tracked_code import new_milestones

from cudamedic._job.fast_forward.jump.counters import Motion, track
from cudamedic._job.fast_forward.jump.distributions import Uniform
from cudamedic._job.fast_forward.jump.stand_ins import plain
from cudamedic._job.fast_forward.jump.thresholds import Thresholds

MAKERS = {
    "counter": lambda x: track(x, Motion(1), new_milestones().iteration),
    "draw": lambda x: Thresholds().watching(x),
}
FLOATS, BYTES = np.array([1, 2], "float32"), np.array([1, 2], "int8")
USES = [
    *("FLOATS * x", "x - FLOATS", "BYTES + x", "np.float32(2) * x", "np.float64(2) / x", "FLOATS < x", "np.sqrt(x)"),
    *("np.where(FLOATS > 1, FLOATS, x)", "np.clip(FLOATS, 0, x)", "FLOATS.copy().__imul__(x)", "np.stack([x, x])"),
    *("np.linspace(0, x, 3)", "np.mean([x, 1])", "np.round(x)", "np.full(2, x)", "np.append(FLOATS, x)"),
    *("pd.Series(FLOATS) * x", "x * pd.Series(FLOATS)", "x * torch.ones(2)", "torch.ones(2) < x", "x < torch.ones(2)"),
    *("1 - x", "x / 2", "2 / x", "x % 2", "x == None", "{x: 1}[x]", "x * x", "json.dumps(x)", "copy.copy(x)"),
    *("pickle.loads(pickle.dumps(x))", "'ab' * x", "x * [1]", "x / 0", "x < 'a'"),
    *("x & 1", "x & 6", "5 | x", "x ^ x", "x >> 1", "x << 2", "1 << x", "BYTES & x", "x & True", "FLOATS == x"),
]


def outcome(use, number):
    modules = {"copy": copy, "json": json, "pickle": pickle, "pd": pd, "torch": torch}
    try:
        result = plain(eval(use, globals() | modules, {"x": number}))
    except (TypeError, ZeroDivisionError) as error:
        return type(error)
    return type(result), getattr(result, "dtype", None), repr(result)


@pytest.mark.parametrize("value", [3, 1.5])
@pytest.mark.parametrize("kind", MAKERS)
def test_it_gives_the_same_results(kind, value):
    assert {use: outcome(use, MAKERS[kind](value)) for use in USES} == {use: outcome(use, value) for use in USES}


def test_a_drawn_integer_of_numpys_gives_the_same_results():
    """But for libraries that ask for its very type, as pandas and `json` do."""
    value, uses = np.int64(3), [use for use in USES if not use.startswith(("pd.", "json.", "x / 0"))]
    uses += ["x.item()", "x.astype(float)", "[1, 2, 3, 4][x]", "torch.tensor(x)", "torch.zeros(x)", "f'{x}'"]
    assert {use: outcome(use, MAKERS["draw"](value)) for use in uses} == {use: outcome(use, value) for use in uses}


@pytest.mark.parametrize("seed", range(20))
def test_each_option_of_a_hand_written_choice_gets_a_value(seed):
    chance = random.Random(seed)
    weights = [10 ** chance.randint(0, 6) for _ in range(chance.randint(2, 30))]
    known = Uniform(0, 1, sum(weights)) if seed % 2 else Uniform(0.0, 2.0**-53, 2**53)

    def choose(draw):
        left = draw if seed % 2 else draw * sum(weights)
        for option, weight in enumerate(weights):
            if left < weight:
                return option
            left -= weight
        return option

    thresholds = Thresholds()
    choose(thresholds.watching(known.value(known.size - 1)))
    values = [each.value for each in iter(lambda: thresholds.next_unmet(known, (), 0), None)]
    assert set(map(choose, values)) == set(range(len(weights)))

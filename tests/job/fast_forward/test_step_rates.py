"""The steps of the iterations that are jumped over are counted truly, whichever iteration came last."""

import random

import pytest

from cudamedic._job.fast_forward.jump.step_rates import StepRate


@pytest.mark.parametrize("seed", range(20))
def test_steps_that_recurring_tests_add(seed):
    chance, rate = random.Random(seed), StepRate()
    added = {cycle: chance.randrange(5) for cycle in (1, *chance.sample([4, 20, 100, 1000], 2))}

    def steps(iteration):
        return sum(count for cycle, count in added.items() if iteration % cycle == 0)

    for iteration in chance.sample(sorted(added), len(added)):
        rate.note(steps(iteration), [cycle for cycle in added if cycle > 1 and iteration % cycle == 0])
    assert rate.steps_in(10_000) == sum(map(steps, range(10_000)))

"""A pile of wrappers is known by what its objects hold, however the source makes it."""

import functools
from types import SimpleNamespace

import pytest
from long_jobs import long_job, steps_of
from torch import nn

from cudamedic._job.fast_forward.jump.nesting import holds

INNER = nn.ReLU()


@pytest.mark.parametrize(
    "wrap",
    [nn.Sequential, functools.partial, lambda x: SimpleNamespace(parts=[x]), lambda x: lambda: x, lambda x: (1, x)],
)
def test_a_wrapper_holds_only_what_it_was_given(wrap):
    assert holds(wrap(INNER), id(INNER))
    assert not holds(wrap(nn.ReLU()), id(INNER))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("given", ["env", "None"])
def test_a_pile_that_a_helper_builds_is_not_left_behind(tmp_path, given):
    source = f"""
        class Noisy:
            def __init__(self, inner): self.inner = inner
            def reset(self): return self.inner and self.inner.reset()
        def randomise(inner): return Noisy(inner)
        env = Noisy(None)
        for i in range(10**6):
            if i % 500 == 0:
                env = randomise({given})
                env.reset()
            step()
    """
    done = long_job(tmp_path, source, "--time-limit", 30)
    assert (done.report["verdict"] == "pass") == (given == "None")
    assert steps_of(done)["jumped"] > 0

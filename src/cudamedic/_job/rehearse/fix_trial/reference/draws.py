"""Gives a random tensor the same numbers on any device, so that a patch which moves it does not change them.

Each draw of the main thread gets a seed of its own, which follows from the job's seed and the draws before it.
"""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ....._core import patching
from ....operators import compute
from .call import TorchCall

_DRAWS = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "multinomial", "poisson", "gumbel_softmax", "_standard_gamma", "_sample_dirichlet"),
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "cauchy_", "log_normal_", "geometric_"),
    *("kaiming_uniform_", "dropout"),
}


class Draws:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()  # by the seed of the job's own generator
        self._seed: int | None = None  # of the draw that is under way

    def install(self) -> None:
        patching.replace(compute, "draw_seed", self._seed_for_gpu)

    def _seed_for_gpu(self, draw_seed: Callable[..., int], /, *args: Any, **kwargs: Any) -> int:
        return draw_seed(*args, **kwargs) if self._seed is None else self._seed

    def run(self, call: TorchCall) -> Any:
        if call.name not in _DRAWS or threading.current_thread() is not threading.main_thread():
            return call.run()
        if (own := call.kwargs.get("generator")) is None:
            seed = int(torch.randint(1 << 62, (), device="cpu"))
        else:
            self._counts[own.initial_seed()] += 1
            seed = hash((own.initial_seed(), self._counts[own.initial_seed()])) % (1 << 62)
            call = call._replace(kwargs={name: value for name, value in call.kwargs.items() if name != "generator"})
        state, self._seed = torch.default_generator.get_state(), seed
        torch.default_generator.manual_seed(seed)
        try:
            return _dropout(*call.args, **call.kwargs) if call.function is torch.nn.functional.dropout else call.run()
        finally:
            torch.default_generator.set_state(state)
            self._seed = None


def _dropout(given: torch.Tensor, p: float, training: bool, inplace: bool) -> torch.Tensor:
    """The CPU and the GPU each have their own way from a seed to a mask."""
    if not training or not 0 < p < 1 or inplace:
        return torch.nn.functional.dropout(given, p, training, inplace)
    return given * (torch.rand(given.shape, device=given.device) >= p) / (1 - p)

"""Makes all the numbers that one expression draws in one step low, or all high, as when every layer is dropped.

Each is drawn from the same end of its distribution, so the step is a fair sample of an event whose chance is known.
"""

import random

from .distributions import Distribution


class Streak:
    """Of one expression."""

    def __init__(self) -> None:
        self._step: object = None
        self._numbers = 0  # in this step, so far
        self._generator = random.Random(0)
        self._sign, self._share = 0, 1.0
        self.length = 0  # the numbers of the step before
        self.bound = 0.0
        self.is_at_first_call = False

    @property
    def is_on(self) -> bool:
        return bool(self._sign)

    def note_call(self, step: object, numbers: int) -> None:
        self.is_at_first_call = step != self._step
        if self.is_at_first_call:
            self._step, self.length, self._numbers = step, self._numbers, 0
        self._numbers += numbers
        if self.is_at_first_call or self._numbers > self.length:  # a longer one would be rarer than was meant
            self._sign = 0

    def begin(self, known: Distribution, sign: int, chance: float) -> None:
        """One that a step has with that chance."""
        self._sign, self._share = sign, chance ** (1 / self.length)
        self.bound = known.reached(sign, self._share)

    def values(self, known: Distribution, count: int) -> list[float]:
        return [known.reached(self._sign, self._share * (1 - self._generator.random())) for _ in range(count)]

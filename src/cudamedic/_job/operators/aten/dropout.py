"""Dropout masks that a backward kernel can draw again, from a seed that the forward one left in an opaque output."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..host import CPU


@dataclass(frozen=True)
class Seed:
    """Returned by a CPU kernel in place of an output: the seed goes into that output's first eight bytes."""

    value: int

    def write(self, output: Tensor) -> None:
        if output.nbytes >= 8:
            _first_word(output).fill_(self.value)


def read_seed(tensor: Tensor) -> int:
    return int(_first_word(tensor)) if tensor.nbytes >= 8 else 0


def _first_word(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)[:8].view(torch.int64)


def generator(seed: int) -> torch.Generator:
    return torch.Generator(CPU).manual_seed(seed)


def scaled_mask(like: Tensor, probability: float, source: torch.Generator) -> Tensor:
    """0 where an element is dropped, and 1 / (1 - probability) elsewhere."""
    kept = torch.empty(like.shape, dtype=like.dtype, device=CPU).bernoulli_(1 - probability, generator=source)
    return kept.div_(1 - probability) if probability < 1 else kept

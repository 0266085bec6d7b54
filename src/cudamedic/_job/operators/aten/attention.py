"""CPU kernels for the flash, memory-efficient and cuDNN attention kernels. They take one sample at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from .dropout import Seed, generator, read_seed, scaled_mask

_SCORES_PER_SLICE = 1 << 24


@dataclass(frozen=True)
class Attention:
    """Tensors are (batch, heads, length, features). Keys and values may have fewer heads than queries."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    is_causal: bool
    scale: float | None
    seed: int
    aligns_last_tokens: bool = False  # how the flash kernel reads `is_causal` when there are more keys than queries

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, and the log of each row's sum of exponentials."""
        outputs, sums = [], []
        for rows, scores, mask in self._slices():
            outputs.append((_softmax(scores) * mask) @ self._per_head(self.value[rows]))
            sums.append(scores.logsumexp(-1))
        return torch.cat(outputs), torch.cat(sums)

    def backward(self, gradient: Tensor) -> list[Tensor | None]:
        """The gradients of the query, key, value and bias."""
        parts = []
        for rows, scores, mask in self._slices():
            weights = _softmax(scores)
            of_weights = gradient[rows] @ self._per_head(self.value[rows]).mT * mask
            of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
            of_query = of_scores @ self._per_head(self.key[rows]) * self._factor
            of_key = self._per_group(of_scores.mT @ self.query[rows] * self._factor)
            of_value = self._per_group((weights * mask).mT @ gradient[rows])
            parts.append((of_query, of_key, of_value, None if self.bias is None else of_scores))
        return [None if column[0] is None else torch.cat(column) for column in zip(*parts, strict=True)]

    @property
    def _factor(self) -> float:
        return 1 / math.sqrt(self.query.shape[-1]) if self.scale is None else self.scale

    def _per_head(self, grouped: Tensor) -> Tensor:
        repeats = self.query.shape[1] // grouped.shape[1]
        return grouped if repeats == 1 else grouped.repeat_interleave(repeats, dim=1)

    def _per_group(self, per_head: Tensor) -> Tensor:
        return per_head.unflatten(1, (self.key.shape[1], -1)).sum(2)

    def _slices(self) -> Iterator[tuple[slice, Tensor, Tensor | float]]:
        batch, heads, queries, _ = self.query.shape
        keys = self.key.shape[2]
        source = generator(self.seed)
        step = max(1, _SCORES_PER_SLICE // max(1, heads * queries * keys))
        for start in range(0, batch, step):
            rows = slice(start, start + step)
            scores = self.query[rows] @ self._per_head(self.key[rows]).mT * self._factor
            if self.bias is not None:
                scores += self.bias.expand(batch, heads, queries, keys)[rows]
            if self.is_causal:
                first_hidden = 1 + (keys - queries) * self.aligns_last_tokens
                scores.masked_fill_(scores.new_ones(queries, keys, dtype=torch.bool).triu_(first_hidden), -math.inf)
            yield rows, scores, scaled_mask(scores, self.dropout, source) if self.dropout else 1.0


def _softmax(scores: Tensor) -> Tensor:
    return torch.ops.aten._safe_softmax(scores, -1)  # a fully masked row gives zeros


def padded_sums(sums: Tensor) -> Tensor:
    """As the memory-efficient kernel stores them."""
    return torch.nn.functional.pad(sums, (0, -sums.shape[-1] % 32), value=math.inf)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    _debug: bool = False,
    *,
    scale: float | None = None,
    seed: int,
) -> tuple[Any, ...]:
    output, sums = Attention(
        query,
        key,
        value,
        bias=None,
        dropout=dropout,
        is_causal=is_causal,
        scale=scale,
        seed=seed,
        aligns_last_tokens=True,
    ).forward()
    return output, sums, None, None, None, None, Seed(seed)


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _wants_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    seed: int,
) -> tuple[Any, ...]:
    output, sums = Attention(query, key, value, bias, dropout, is_causal, scale, seed).forward()
    return output, padded_sums(sums), Seed(seed)


def _cudnn(query: Tensor, key: Tensor, value: Tensor, *options: Any, **keywords: Any) -> tuple[Any, ...]:
    output, sums, seed = _efficient(query, key, value, *options[:4], **keywords)
    return output, sums[..., : query.shape[2]], None, None, None, None, seed


def _backward(bias_at: int | None, seed_at: int, dropout_at: int, causal_at: int) -> Callable[..., Any]:
    """The three backward operators take the same things, at different positions."""

    def counterpart(*args: Any, scale: float | None = None, seed: int = 0) -> list[Tensor | None]:
        gradient, query, key, value = args[:4]
        bias = None if bias_at is None else args[bias_at]
        is_causal = causal_at < len(args) and args[causal_at]
        forward_seed = read_seed(args[seed_at]) if args[dropout_at] else 0
        settings = args[dropout_at], is_causal, scale, forward_seed
        return Attention(query, key, value, bias, *settings, aligns_last_tokens=bias_at is None).backward(gradient)

    return counterpart


register("aten::_scaled_dot_product_flash_attention", cpu_kernel=_flash)
register("aten::_scaled_dot_product_efficient_attention", cpu_kernel=_efficient)
register("aten::_scaled_dot_product_cudnn_attention", cpu_kernel=_cudnn)
register(
    "aten::_scaled_dot_product_flash_attention_backward",
    cpu_kernel=_backward(bias_at=None, seed_at=12, dropout_at=10, causal_at=11),
)
register(
    "aten::_scaled_dot_product_efficient_attention_backward",
    cpu_kernel=_backward(bias_at=4, seed_at=7, dropout_at=9, causal_at=11),
)
register(
    "aten::_scaled_dot_product_cudnn_attention_backward",
    cpu_kernel=_backward(bias_at=8, seed_at=6, dropout_at=13, causal_at=14),
)

"""CPU kernels for the attention operators beneath SDPA, which xformers, nested tensors and `causal_lower_right` call.

Tensors are (batch, length, heads, features). Sequences of several lengths may lie end to end in one row.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..host import CPU
from ..registry import register
from .attention import Attention, padded_sums
from .dropout import Seed, read_seed

_FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = 1, 2  # the kinds of causal mask


def _places(length: int, starts: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """For each token: its sequence, and its distance from that one's start and from its end."""
    tokens = torch.arange(length, device=CPU)
    starts = torch.tensor([0, length], device=CPU) if starts is None or not starts.numel() else starts.long()
    sequence = torch.bucketize(tokens, starts[1:], right=True)
    return sequence, tokens - starts[sequence], tokens - torch.cat([starts[1:], starts[-1:]])[sequence]


def _attention(
    inputs: tuple[Tensor, ...], starts: tuple[Any, Any], mask: int, window: tuple[Any, Any], bias: Any, *rest: Any
) -> Attention:
    """`window` is how far a query sees to its left and right, where None or -1 is no limit."""
    query, key, value = ((x if x.dim() == 4 else x[None]).transpose(1, 2) for x in inputs)
    of_query, of_key = _places(query.shape[2], starts[0]), _places(key.shape[2], starts[1])
    end = 1 if mask == _FROM_TOP_LEFT else 2
    ahead = of_key[end] - of_query[end][:, None]
    left, right = (math.inf if size is None or size < 0 else size for size in window)
    is_seen = (of_key[0] == of_query[0][:, None]) & (ahead >= -left) & (ahead <= (0 if mask else right))
    hidden = query.new_zeros(is_seen.shape).masked_fill_(~is_seen, -math.inf)
    dropout, scale, seed = rest
    return Attention(
        query,
        key,
        value,
        bias=hidden if bias is None else hidden + bias,
        dropout=dropout,
        is_causal=False,
        scale=scale,
        seed=seed,
    )


def _flash(inputs: tuple[Tensor, ...], rest: tuple[Any, ...], options: dict[str, Any], seed: int) -> Attention:
    if any(options.get(name) is not None for name in ("seqused_k", "alibi_slopes", "block_table")):
        raise NotImplementedError
    window = options.get("window_size_left"), options.get("window_size_right")
    return _attention(inputs, rest[:2], _FROM_BOTTOM_RIGHT * rest[5], window, None, rest[4], options.get("scale"), seed)


def _flash_forward(*args: Any, seed: int, **options: Any) -> tuple[Any, ...]:
    output, sums = _flash(args[:3], args[3:], options, seed).forward()
    return output.transpose(1, 2), sums, Seed(seed)


def _flash_backward(gradient: Tensor, *args: Any, **options: Any) -> list[Any]:
    return _gradients(_flash(args[:3], args[5:], options, read_seed(args[11])), gradient)


def _efficient(args: tuple[Any, ...], starts: Any, dropout: float, mask: int, options: Any, seed: int) -> Attention:
    if options.get("seqlen_k") is not None:
        raise NotImplementedError
    window = (options.get("window_size") or 0) - 1, None
    return _attention(args[:3], starts, mask, window, args[3], dropout, options.get("scale"), seed)


def _efficient_forward(*args: Any, seed: int, **options: Any) -> tuple[Any, ...]:
    output, sums = _efficient(args, args[4:6], args[8], args[9], options, seed).forward()
    if args[4] is not None:  # one row for each sequence
        pieces = sums[0].T.split(args[4].diff().tolist())
        sums = torch.nn.utils.rnn.pad_sequence(list(pieces), batch_first=True, padding_value=math.inf).mT
    return output.transpose(1, 2), padded_sums(sums), Seed(seed)


def _efficient_backward(gradient: Tensor, *args: Any, **options: Any) -> list[Any]:
    seed = read_seed(args[11]) if args[10] else 0
    return _gradients(_efficient(args, args[5:7], args[10], args[13], options, seed), gradient)


def _gradients(attention: Attention, gradient: Tensor) -> list[Any]:
    *of_inputs, of_bias = attention.backward((gradient if gradient.dim() == 4 else gradient[None]).transpose(1, 2))
    return [*(x.transpose(1, 2) for x in of_inputs if x is not None), of_bias]


register("aten::_flash_attention_forward", cpu_kernel=_flash_forward)
register("aten::_flash_attention_backward", cpu_kernel=_flash_backward)
register("aten::_efficient_attention_forward", cpu_kernel=_efficient_forward)
register("aten::_efficient_attention_backward", cpu_kernel=_efficient_backward)

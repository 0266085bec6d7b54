"""Saves work on the CPU in a trial where only memory matters: shapes stay, but the data repeat themselves.

A job whose memory depends on its values may be misjudged, which is why an ordinary rehearsal confirms each answer.
"""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ...._core.patching import Function, replace
from ... import private_torch
from ...operators.intercept import Arguments, Interceptor, Keywords, Operator

_DRAWN_ELEMENTS = 16_381  # a prime, so that a table's rows still differ
_LOADED_SAMPLES = 8

_interceptor = Interceptor()


def install() -> None:
    _interceptor.replace(["aten::normal_", "aten::uniform_"], "CPU", _draw_few)
    replace(_MapDatasetFetcher, "fetch", _fetch_few)


def _fetch_few(fetch: Function, fetcher: Any, indices: Any) -> Any:
    if fetcher.auto_collation and isinstance(indices, list) and len(indices) > _LOADED_SAMPLES:
        uncollated = _MapDatasetFetcher(fetcher.dataset, True, lambda samples: samples, fetcher.drop_last)
        samples = fetch(uncollated, indices[:_LOADED_SAMPLES])
        if isinstance(samples, list) and len(samples) == _LOADED_SAMPLES and len(set(map(_layout, samples))) == 1:
            repeated = itertools.islice(itertools.cycle(samples), len(indices))
            return fetcher.collate_fn([copy.copy(each) if isinstance(each, dict) else each for each in repeated])
    return fetch(fetcher, indices)


def _layout(sample: Any) -> Any:
    """Equal for two samples only if they are sure to take the same room."""
    if isinstance(sample, Mapping):
        return tuple(map(_layout, sample.values()))
    if isinstance(sample, (list, tuple)):
        return tuple(map(_layout, sample))
    if isinstance(sample, (int, float)):
        return None
    return tuple(sample.shape) if hasattr(sample, "shape") else object()


def _draw_few(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    target = args[0]
    is_plain = type(target) in (torch.Tensor, torch.nn.Parameter) and target.is_contiguous()
    if not is_plain or target.numel() < 2 * _DRAWN_ELEMENTS:
        return operator.kernel.call_boxed(keys, *args, **kwargs)
    with private_torch.no_torch_function():
        flat = target.detach().view(-1)
        drawn, rest = flat[:_DRAWN_ELEMENTS], flat[_DRAWN_ELEMENTS:]
        operator.kernel.call_boxed(keys, drawn, *args[1:], **kwargs)
        odd = len(rest) % _DRAWN_ELEMENTS
        rest[:odd].copy_(drawn[:odd])
        rest[odd:].view(-1, _DRAWN_ELEMENTS).copy_(drawn)
    return target

"""The steps into which SyncBatchNorm splits batch norm, so that ranks can share their statistics between them."""

import torch
from torch import Tensor

from ..registry import register


def _others(features: Tensor) -> list[int]:
    return [0, *range(2, features.dim())]


def _along_channels(vector: Tensor, features: Tensor) -> Tensor:
    return vector.view(-1, *[1] * (features.dim() - 2))


def _stats(features: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(features, _others(features), correction=0)
    return mean, (variance + epsilon).rsqrt()


def _gather_stats(
    _features: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """`means` and `inverse_deviations` have a row for each rank."""
    weights = (means.new_ones(len(means)) * counts).unsqueeze(1)
    total = weights.sum()
    mean = (means * weights).sum(0) / total
    variances = (inverse_deviations.pow(-2) - epsilon).clamp(min=0)
    squares = ((variances + (means - mean).square()) * weights).sum(0)
    for running, latest in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.lerp_(latest.to(running.dtype), momentum)
    return mean, (squares / total + epsilon).rsqrt()


def _normalise(
    features: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse_deviation: Tensor, _eps: float
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (features - _along_channels(mean, features)) * _along_channels(scale, features)
    return result if bias is None else result + _along_channels(bias, features)


def _backward_reduce(
    gradient: Tensor, features: Tensor, mean: Tensor, inverse_deviation: Tensor, *_: object
) -> tuple[Tensor, ...]:
    total = gradient.sum(_others(features))
    projection = (gradient * (features - _along_channels(mean, features))).sum(_others(features))
    return total, projection, projection * inverse_deviation, total


def _backward_elementwise(
    gradient: Tensor,
    features: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    total: Tensor,
    projection: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    slope = _along_channels(inverse_deviation.square() * projection / count, features)
    centred = gradient - _along_channels(total / count, features) - (features - _along_channels(mean, features)) * slope
    return centred * _along_channels(scale, features)


register("aten::batch_norm_stats", cpu_kernel=_stats)
register("aten::batch_norm_gather_stats", "aten::batch_norm_gather_stats_with_counts", cpu_kernel=_gather_stats)
register("aten::batch_norm_elemt", cpu_kernel=_normalise)
register("aten::batch_norm_backward_reduce", cpu_kernel=_backward_reduce)
register("aten::batch_norm_backward_elemt", cpu_kernel=_backward_elementwise)

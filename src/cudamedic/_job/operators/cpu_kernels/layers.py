"""Twins of convolutions, normalisations, softmax, dropout and other single-step layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .dropout import generator

aten = torch.ops.aten
Sizes = list[int]


def _convolve(features: Tensor, weight: Tensor, bias: Any, stride: Sizes, padding: Sizes, *rest: Any) -> Any:
    dilation, groups = rest
    return aten.convolution(features, weight, bias, stride, padding, dilation, False, [0] * len(stride), groups)


def _convolution(features: Tensor, weight: Tensor, padding: Sizes, stride: Sizes, *rest: Any) -> Any:
    return _convolve(features, weight, None, stride, padding, *rest[:2])


def _transposed_convolution(features: Tensor, weight: Tensor, padding: Sizes, extra: Sizes, *rest: Any) -> Any:
    stride, dilation, groups = rest[:3]
    return aten.convolution(features, weight, None, stride, padding, dilation, True, extra, groups)


def _depthwise_convolution(features: Tensor, weight: Tensor, _kernel: Sizes, *rest: Any) -> Any:
    return _convolve(features, weight, *rest, features.shape[1])


def _convolution_add_relu(features: Tensor, weight: Tensor, addend: Tensor, alpha: float | None, *rest: Any) -> Any:
    return _convolve(features, weight, *rest).add_(addend, alpha=1 if alpha is None else alpha).relu_()


def _batch_norm(features: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Any:
    output, *saved = aten.native_batch_norm(features, weight, bias, mean, variance, training, *rest)
    # In evaluation the CPU saves nothing, where CUDA saves the running statistics.
    return (output, *saved) if training else (output, mean, (variance + rest[-1]).rsqrt())


def _batch_norm_of_either_kind(features: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    """One overload has no running statistics."""
    settings: Any = rest if len(rest) == 5 else (None, None, *rest)
    return _batch_norm(features, weight, bias, *settings)


def _batch_norm_backward(features: Tensor, gradient: Tensor, *rest: Any) -> Any:
    *statistics, epsilon, _reserve = rest
    return aten.native_batch_norm_backward(gradient, features, *statistics, True, epsilon, [True] * 3)


def _rms_norm(features: Tensor, shape: Sizes, weight: Tensor | None, epsilon: float | None) -> tuple[Tensor, Tensor]:
    epsilon = torch.finfo(features.dtype).eps if epsilon is None else epsilon
    factor = (features.square().mean(tuple(range(-len(shape), 0)), keepdim=True) + epsilon).rsqrt()
    return features * factor if weight is None else features * factor * weight, factor


def _rms_norm_backward(
    gradient: Tensor, features: Tensor, shape: Sizes, factor: Tensor, weight: Tensor | None, _wanted: list[bool]
) -> tuple[Tensor, Tensor]:
    normalised = features * factor
    scaled = gradient if weight is None else gradient * weight
    along = (scaled * normalised).mean(tuple(range(-len(shape), 0)), keepdim=True)
    return (scaled - normalised * along) * factor, (gradient * normalised).sum_to_size(shape)


def _dropout(features: Tensor, probability: float, training: bool | None, *, seed: int) -> tuple[Tensor, Tensor]:
    kept = torch.ones_like(features, dtype=torch.bool)
    if training is False:
        return features, kept
    kept.bernoulli_(1 - probability, generator=generator(seed))
    return features * kept * (1 / (1 - probability) if probability < 1 else 0.0), kept


def _ctc_loss(scores: Tensor, targets: Tensor, lengths: Any, target_lengths: Any, blank: int, *rest: bool) -> Any:
    """cuDNN computes the gradient along with the loss."""
    shared = (scores, targets, torch.as_tensor(lengths).tolist(), torch.as_tensor(target_lengths).tolist())
    losses, alphas = aten._ctc_loss(*shared, blank, rest[1])
    return losses, aten._ctc_loss_backward(torch.ones_like(losses), *shared, losses, alphas, blank, rest[1])


TWINS: dict[str, Callable[..., Any]] = {
    "cudnn_convolution": _convolution,
    "cudnn_convolution_transpose": _transposed_convolution,
    "cudnn_convolution_relu": lambda *args: _convolve(*args).relu_(),
    "cudnn_convolution_add_relu": _convolution_add_relu,
    "_conv_depthwise2d": _depthwise_convolution,
    "conv_depthwise3d": _depthwise_convolution,
    "cudnn_batch_norm": _batch_norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm_of_either_kind,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "native_dropout": _dropout,
    # CUDA can go from half to float in one step. Here the input is float already.
    "_softmax": lambda scores, dim, _widen: aten._softmax(scores, dim, False),
    "_log_softmax": lambda scores, dim, _widen: aten._log_softmax(scores, dim, False),
    "_softmax_backward_data": lambda grad, out, dim, _dtype: aten._softmax_backward_data(grad, out, dim, out.dtype),
    "_log_softmax_backward_data": lambda grad, out, dim, _: aten._log_softmax_backward_data(grad, out, dim, out.dtype),
    # The CPU keeps a buffer for backward, and CUDA none.
    "log_sigmoid_forward": lambda features: aten.log_sigmoid_forward(features)[:1],
    "log_sigmoid_backward": lambda gradient, features, _buffer: gradient * (-features).sigmoid(),
    # cuDNN's sampler is bilinear, pads with zeros and aligns corners.
    "cudnn_grid_sampler": lambda image, grid: aten.grid_sampler_2d(image, grid, 0, 0, True),
    "cudnn_grid_sampler_backward": lambda image, grid, gradient: aten.grid_sampler_2d_backward(
        gradient, image, grid, 0, 0, True, [True, True]
    ),
    "_cudnn_ctc_loss": _ctc_loss,
    # Only CUDA's takes integers. Segmentation metrics count their labels with it.
    "histc": lambda values, *rest: aten.histc(values if values.is_floating_point() else values.double(), *rest),
    "_assert_async": lambda *args: None,  # the executor has checked it already
}

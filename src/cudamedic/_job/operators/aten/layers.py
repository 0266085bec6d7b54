"""CPU kernels for convolutions, normalisations, softmax, dropout and other single-step layers."""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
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


register("aten::cudnn_convolution", cpu_kernel=_convolution)
register("aten::cudnn_convolution_transpose", cpu_kernel=_transposed_convolution)
register("aten::cudnn_convolution_relu", cpu_kernel=lambda *args: _convolve(*args).relu_())
register("aten::cudnn_convolution_add_relu", cpu_kernel=_convolution_add_relu)
register("aten::_conv_depthwise2d", "aten::conv_depthwise3d", cpu_kernel=_depthwise_convolution)
register("aten::cudnn_batch_norm", "aten::native_batch_norm", cpu_kernel=_batch_norm)
register("aten::_native_batch_norm_legit", cpu_kernel=_batch_norm_of_either_kind)
register("aten::cudnn_batch_norm_backward", cpu_kernel=_batch_norm_backward)
register("aten::_fused_rms_norm", cpu_kernel=_rms_norm)
register("aten::_fused_rms_norm_backward", cpu_kernel=_rms_norm_backward)
register("aten::native_dropout", cpu_kernel=_dropout)
# CUDA can go from half to float in one step. Here the input is float already.
register("aten::_softmax", cpu_kernel=lambda scores, dim, _widen: aten._softmax(scores, dim, False))
register("aten::_log_softmax", cpu_kernel=lambda scores, dim, _widen: aten._log_softmax(scores, dim, False))
register(
    "aten::_softmax_backward_data",
    cpu_kernel=lambda grad, out, dim, _dtype: aten._softmax_backward_data(grad, out, dim, out.dtype),
)
register(
    "aten::_log_softmax_backward_data",
    cpu_kernel=lambda grad, out, dim, _: aten._log_softmax_backward_data(grad, out, dim, out.dtype),
)
# The CPU keeps a buffer for backward, and CUDA none.
register("aten::log_sigmoid_forward", cpu_kernel=lambda features: aten.log_sigmoid_forward(features)[:1])
register("aten::log_sigmoid_backward", cpu_kernel=lambda gradient, features, _buffer: gradient * (-features).sigmoid())
# cuDNN's sampler is bilinear, pads with zeros and aligns corners.
register("aten::cudnn_grid_sampler", cpu_kernel=lambda image, grid: aten.grid_sampler_2d(image, grid, 0, 0, True))
register(
    "aten::cudnn_grid_sampler_backward",
    cpu_kernel=lambda image, grid, gradient: aten.grid_sampler_2d_backward(
        gradient, image, grid, 0, 0, True, [True, True]
    ),
)
register("aten::_cudnn_ctc_loss", cpu_kernel=_ctc_loss)
# Only CUDA's takes integers. Segmentation metrics count their labels with it.
register(
    "aten::histc",
    cpu_kernel=lambda values, *rest: aten.histc(values if values.is_floating_point() else values.double(), *rest),
)
register("aten::_assert_async", cpu_kernel=lambda *args: None)  # the executor has checked it already
register("aten::_is_all_true", composites=("aten::_is_all_true",))
register("aten::ldexp", composites=("aten::ldexp.Tensor", "aten::ldexp.out", "aten::ldexp_"))

"""The work of the operators that are matrix products at heart: linear layers, convolutions, attention and RNNs."""

import math
from collections.abc import Callable

from torch import Tensor

from ..intercept import Arguments
from ..registry import register


def _matrix_product(first: int) -> Callable[[Arguments, list[Tensor]], float]:
    return lambda args, outputs: 2.0 * args[first].numel() * args[first + 1].shape[-1]


def convolution(args: Arguments, outputs: list[Tensor]) -> float:
    return 2.0 * outputs[0].numel() * math.prod(args[1].shape[1:])


def _transposed_convolution(args: Arguments, outputs: list[Tensor]) -> float:
    return 2.0 * args[0].numel() * math.prod(args[1].shape[1:])


def _convolution_backward(args: Arguments, outputs: list[Tensor]) -> float:
    gradient, features, weight = args[:3]
    is_transposed = args[7]
    return 4.0 * (features if is_transposed else gradient).numel() * math.prod(weight.shape[1:])


def _attention(first: int, passes: int, length_at: int = -2) -> Callable[[Arguments, list[Tensor]], float]:
    def flops(args: Arguments, outputs: list[Tensor]) -> float:
        query, key = args[first : first + 2]
        scores = query.numel() / max(query.shape[-1], 1) * key.shape[length_at]
        return passes * scores * (4.0 * query.shape[-1] + 100)  # the CPU writes every score out, and reads it again

    return flops


def _recurrent(passes: int) -> Callable[[Arguments, list[Tensor]], float]:
    return lambda args, outputs: 2.0 * passes * math.prod(args[0].shape[:-1]) * sum(w.numel() for w in args[1])


def _transformer_layer(args: Arguments, outputs: list[Tensor]) -> float:
    features = args[0]
    weights = sum(value.numel() for value in args[3:] if isinstance(value, Tensor) and value.dim() == 2)
    return features.numel() * (2.0 * weights / features.shape[-1] + 8.0 * features.shape[-2])


register("aten::mm", "aten::bmm", flops=_matrix_product(0))
register("aten::addmm", "aten::baddbmm", "aten::addbmm", "aten::_addmm_activation", flops=_matrix_product(1))
register(
    "aten::cudnn_convolution",
    "aten::cudnn_convolution_relu",
    "aten::cudnn_convolution_add_relu",
    "aten::_conv_depthwise2d",
    "aten::conv_depthwise3d",
    "aten::_slow_conv2d_forward",
    "aten::slow_conv_dilated2d",
    "aten::slow_conv_dilated3d",
    flops=convolution,
)
register(
    "aten::slow_conv_transpose2d",
    "aten::slow_conv_transpose3d",
    "aten::cudnn_convolution_transpose",
    flops=_transposed_convolution,
)
register("aten::convolution_backward", flops=_convolution_backward)
register(
    "aten::_scaled_dot_product_flash_attention",
    "aten::_scaled_dot_product_efficient_attention",
    "aten::_scaled_dot_product_cudnn_attention",
    flops=_attention(0, 1),
)
register(
    "aten::_scaled_dot_product_flash_attention_backward",
    "aten::_scaled_dot_product_efficient_attention_backward",
    "aten::_scaled_dot_product_cudnn_attention_backward",
    flops=_attention(1, 3),
)
register("aten::_flash_attention_forward", "aten::_efficient_attention_forward", flops=_attention(0, 1, length_at=-3))
register("aten::_flash_attention_backward", "aten::_efficient_attention_backward", flops=_attention(1, 3, length_at=-3))
register("aten::_cudnn_rnn", flops=_recurrent(1))
register("aten::_cudnn_rnn_backward", flops=_recurrent(3))
register("aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention", flops=_transformer_layer)

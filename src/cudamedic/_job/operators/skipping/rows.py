"""Cuts an operator down to some of its rows along one dimension, if each row of its result depends on those alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..intercept import Arguments, Keywords, Operator, map_values

Cut = Callable[[Tensor, int], Tensor]  # along that dimension

_ELEMENTWISE = {"copy", "fill", "zero", "normal", "uniform", "native_dropout", "where", "masked_fill", "_prelu_kernel"}
_ELEMENTWISE |= {"eq", "ne", "lt", "le", "gt", "ge", "gelu", "mish", "hardswish", "hardtanh", "log_sigmoid_forward"}
_ELEMENTWISE |= {"leaky_relu", "elu", "hardsigmoid", "softplus", "bernoulli"}
_BATCHED = {"bmm", "baddbmm", *(f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn"))}
_LAYERS = ("conv", "pool", "upsample", "_pad", "batch_norm", "group_norm")
_NORMALISES_ROWS = {"native_layer_norm", "_fused_rms_norm"}
_ALONG_DIMENSIONS = {"_softmax", "_log_softmax", "cat", "cumsum", "gather", "glu", "roll", "flip", "max", "min"}
_ALONG_DIMENSIONS |= {"sum", "mean", "amax", "amin", "var", "std", "linalg_vector_norm", "any", "all"}
PICKS_LOSS = {"nll_loss_forward", "nll_loss2d_forward"}
LOSSES = {*PICKS_LOSS, "mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy"}
_NO_REDUCTION = 0
# With fewer, a channel's mean and variance say nothing of the batch's.
_MIN_BATCH_NORM_VALUES = 8


def cut_down(
    operator: Operator, args: Arguments, kwargs: Keywords, output: Tensor, lead: Tensor, dimension: int, cut: Cut
) -> tuple[Arguments, int] | None:
    """The arguments for rows along this dimension of `lead`, and the output's dimension. A loss is not reduced."""
    name, from_end = operator.name, dimension - lead.dim()
    if "backward" in name:
        return None

    def cut_if_alike(value: Any) -> Any:
        is_alike = isinstance(value, Tensor) and value.dim() >= -from_end and value.shape[from_end] > 1
        return cut(value, value.dim() + from_end) if is_alike else value

    if operator.is_pointwise or name in _ELEMENTWISE:
        return map_values(cut_if_alike, args), output.dim() + from_end
    if name in _ALONG_DIMENSIONS:
        crossed = _crossed(operator, args, kwargs, lead.dim())
        dropped = sum(each < dimension for each in crossed) if output.dim() < lead.dim() else 0
        return None if dimension in crossed else (map_values(cut_if_alike, args), dimension - dropped)
    if name in _NORMALISES_ROWS and lead is args[0] and -from_end > len(args[1]):
        return (cut(lead, dimension), *args[1:]), dimension
    if name in LOSSES and (dimension == 0 or name not in PICKS_LOSS):
        rest, position = list(args[2:]), operator.positions["reduction"] - 2
        rest += [None] * (position - len(rest))
        pair = cut(args[0], dimension), cut(args[1], dimension)
        weights = rest[:position] if name in PICKS_LOSS else map_values(cut_if_alike, rest[:position])
        return (*pair, *weights, _NO_REDUCTION, *rest[position + 1 :]), dimension
    if dimension:
        return None
    if name in _BATCHED:
        return map_values(cut_if_alike, args), 0
    if name == "addmm" and lead is args[1]:
        return (cut_if_alike(args[0]), cut(lead, 0), *args[2:]), 0
    if lead is args[0] and (name == "mm" or any(word in name for word in _LAYERS)):
        return _layer(name, cut(lead, 0), args)
    return None


def _layer(name: str, features: Tensor, args: Arguments) -> tuple[Arguments, int] | None:
    if "batch_norm" in name and features.numel() < _MIN_BATCH_NORM_VALUES * features.shape[1]:
        return None
    if "group_norm" in name:  # it is told the size of the batch
        return (features, *args[1:3], len(features), *args[4:]), 0
    return (features, *args[1:]), 0


def _crossed(operator: Operator, args: Arguments, kwargs: Keywords, rank: int) -> list[int]:
    named = operator.argument("dims" if "dims" in operator.positions else "dim", args, kwargs)
    return [each % rank for each in ([named] if isinstance(named, int) else named or range(rank))]

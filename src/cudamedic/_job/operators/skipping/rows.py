"""Cuts an operator down to the first rows of its operands, if each row of its result depends on those alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..intercept import Arguments, Keywords, Operator, map_values

Cut = Callable[[Tensor], Tensor]

_ELEMENTWISE = {"copy", "fill", "zero", "normal", "uniform", "native_dropout", "where", "masked_fill", "_prelu_kernel"}
_ELEMENTWISE |= {"eq", "ne", "lt", "le", "gt", "ge", "gelu", "mish", "hardswish", "hardtanh", "log_sigmoid_forward"}
_ELEMENTWISE |= {"leaky_relu", "elu", "hardsigmoid", "softplus", "bernoulli"}
_BATCHED = {"bmm", "baddbmm", *(f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn"))}
_LAYERS = ("conv", "pool", "upsample", "_pad", "layer_norm", "rms_norm", "batch_norm", "group_norm")
_ALONG_DIMENSIONS = {"_softmax", "_log_softmax", "cat", "cumsum", "gather", "glu", "roll", "flip", "max", "min"}
_ALONG_DIMENSIONS |= {"sum", "mean", "amax", "amin", "var", "std", "linalg_vector_norm", "any", "all"}
PICKS_LOSS = {"nll_loss_forward", "nll_loss2d_forward"}
LOSSES = {*PICKS_LOSS, "mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy"}
_NO_REDUCTION = 0
# With fewer, a channel's mean and variance say nothing of the batch's.
_MIN_BATCH_NORM_VALUES = 8


def first_rows(operator: Operator, args: Arguments, kwargs: Keywords, output: Tensor, cut: Cut) -> Arguments | None:
    """The arguments, with `cut` applied to those that have a row for each of the output's. A loss is not reduced."""
    name = operator.name
    if operator.out_names or "backward" in name or not args:
        return None
    if name in LOSSES:
        rest = list(args[2:])
        position = operator.positions["reduction"] - 2
        rest += [None] * (position - len(rest))
        return cut(args[0]), cut(args[1]), *rest[:position], _NO_REDUCTION, *rest[position + 1 :]
    if not output.dim():
        return None

    def cut_if_alike(value: Any) -> Any:
        is_alike = isinstance(value, Tensor) and value.dim() == output.dim() and len(value) == len(output)
        return cut(value) if is_alike else value

    if operator.is_pointwise or name in _ELEMENTWISE or name in _BATCHED:
        return tuple(map_values(cut_if_alike, args))
    if name in _ALONG_DIMENSIONS:
        if _crosses_rows(operator, args, kwargs):
            return None
        return tuple(map_values(lambda value: cut(value) if isinstance(value, Tensor) else value, args))
    if name == "addmm":
        return cut_if_alike(args[0]), cut(args[1]), *args[2:]
    if name == "mm" or any(word in name for word in _LAYERS):
        return _layer(name, cut(args[0]), args)
    return None


def _layer(name: str, features: Tensor, args: Arguments) -> Arguments | None:
    if "batch_norm" in name and features.numel() < _MIN_BATCH_NORM_VALUES * features.shape[1]:
        return None
    if "group_norm" in name:  # it is told the size of the batch
        return features, *args[1:3], len(features), *args[4:]
    return features, *args[1:]


def _crosses_rows(operator: Operator, args: Arguments, kwargs: Keywords) -> bool:
    dimensions = operator.argument("dims" if "dims" in operator.positions else "dim", args, kwargs)
    dimensions = [dimensions] if isinstance(dimensions, int) else dimensions
    rank = (args[0][0] if operator.name == "cat" else args[0]).dim()
    return not dimensions or any(dimension in (0, -rank) for dimension in dimensions)

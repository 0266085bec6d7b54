"""The operators that check labels, probabilities or a condition."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .. import host
from ..assertions import NamedArguments, Rule, Rules
from ..registry import register

# Two losses use a label as an address without checking it. On a real GPU that gives nonsense, or an illegal access.
_UNCHECKED = "0 <= target && target < n_classes"
_ASSERTS = "TensorCompare.cu: _assert_async_cuda_kernel"


def _labels(kernel: str, condition: str, exempt: int | None = None) -> Rules:
    def rules(call: NamedArguments) -> Iterator[Rule]:
        scores, ignored = call["self"], call["ignore_index"]
        dimension = min(scores.dim() - 1, 1)
        last = scores.shape[dimension] - 1 if dimension >= 0 else 0
        label = exempt if ignored is None else int(ignored)
        yield Rule(
            "label", call["target"], 0, last, kernel, condition, subject=scores, dimension=dimension, exempt=label
        )

    return rules


def _several_labels(call: NamedArguments) -> Iterator[Rule]:
    def before_first_negative(labels: Tensor) -> Tensor:
        return labels * (labels.cummin(-1).values >= 0)

    scores, kernel = call["self"], "MultiLabelMarginCriterion.cu: multilabel_margin_loss_forward_kernel"
    if scores.dim():
        last, dimension = scores.shape[-1] - 1, scores.dim() - 1
        yield Rule(
            "label",
            call["target"],
            0,
            last,
            kernel,
            _UNCHECKED,
            subject=scores,
            dimension=dimension,
            derive=before_first_negative,
        )


def _transcripts(call: NamedArguments) -> Iterator[Rule]:
    scores, targets, lengths = call["log_probs"], call["targets"], call["target_lengths"]

    def without_padding(labels: Tensor) -> Tensor:
        return labels * (torch.arange(labels.shape[1], device=host.CPU) < labels.new_tensor(lengths)[:, None])

    is_padded = targets.dim() == 2 and isinstance(lengths, list) and len(lengths) == len(targets)
    if scores.dim() == 3 and (is_padded or targets.dim() == 1):
        kernel, derive = "LossCTC.cu: ctc_loss_log_alpha_gpu_kernel", without_padding if is_padded else None
        yield Rule(
            "label", targets, 0, scores.shape[2] - 1, kernel, _UNCHECKED, subject=scores, dimension=2, derive=derive
        )


def _binary_cross_entropy(call: NamedArguments) -> Iterator[Rule]:
    for argument, name in (("self", "input_val"), ("target", "target_val")):
        yield Rule("probability", call[argument], 0, 1, "Loss.cu: operator()", f"{name} >= zero && {name} <= one")


def _bernoulli(call: NamedArguments) -> Iterator[Rule]:
    chances = call["self"] if call["p"] is None else call["p"]
    if isinstance(chances, Tensor):
        yield Rule("probability", chances, 0, 1, "DistributionTemplates.h: operator()", "0 <= p1 && p1 <= 1")


def _multinomial(call: NamedArguments) -> Iterator[Rule]:
    largest = torch.finfo(call["self"].dtype).max
    condition = "probability tensor contains either `inf`, `nan` or element < 0"
    yield Rule("probability", call["self"], 0, largest, _ASSERTS, condition)
    condition = "invalid multinomial distribution (sum of probabilities <= 0)"
    yield Rule("total", call["self"], 1, 1, _ASSERTS, condition, derive=lambda weights: weights.any(-1).long())


def _poisson(call: NamedArguments) -> Iterator[Rule]:
    condition = 'lambda >= 0 && "invalid Poisson rate, expected rate to be non-negative"'
    yield Rule("probability", call["self"], 0, math.inf, "Distributions.cu: operator()", condition)


def _asserted(call: NamedArguments) -> Iterator[Rule]:
    value, condition = call["self"], str(call["assert_msg"] or "input[0] != 0")
    yield Rule("condition", value, 1, 1, _ASSERTS, condition, derive=None if value.dtype == torch.bool else Tensor.bool)


register(
    "aten::nll_loss_forward",
    assertions=_labels("Loss.cu: nll_loss_forward_reduce_cuda_kernel_2d", "t >= 0 && t < n_classes"),
)
register(
    "aten::nll_loss2d_forward", assertions=_labels("NLLLoss2d.cu: nll_loss2d_forward_kernel", "t >= 0 && t < n_classes")
)
register(
    "aten::multi_margin_loss",
    assertions=_labels(
        "MultiMarginLoss.cu: MultiMarginLoss_forward_kernel",
        'target_k >= 0 && target_k < dim && "target index is out of bounds"',
    ),
)
register("aten::_ctc_loss", "aten::_cudnn_ctc_loss", assertions=_transcripts)
register("aten::multilabel_margin_loss_forward", assertions=_several_labels)
register("aten::binary_cross_entropy", assertions=_binary_cross_entropy)
register("aten::bernoulli", assertions=_bernoulli)
register("aten::multinomial", assertions=_multinomial)
register("aten::poisson", assertions=_poisson)
register("aten::_assert_async", assertions=_asserted)
# What these save for backward differs between CPU and CUDA, so both passes keep to the CPU's form.
register("aten::_ctc_loss", "aten::_ctc_loss_backward", computes_first=True)

"""The checks that CUDA's kernels make on values, with the text that each prints when it fails.

They read only the tensor in question, so a bad label is caught although the logits were never computed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from . import host
from .intercept import Arguments, Keywords, Operator

# Two losses use a label as an address without checking it. On a real GPU that gives nonsense, or an illegal access.
_UNCHECKED = "0 <= target && target < n_classes"


@dataclass(frozen=True)
class Rule:
    """Every element of `values` must lie in [low, high], or equal `exempt`."""

    kind: str  # "label", "index", "probability" or "condition"
    values: Tensor
    low: float
    high: float
    kernel: str  # file and function
    condition: str
    subject: Tensor | None = None  # what is indexed, or the scores that the labels refer to
    dimension: int = 0
    exempt: int | None = None
    derive: Callable[[Tensor], Tensor] | None = None  # what is checked, if not `values` as they are


@dataclass(frozen=True)
class Violation:
    rule: Rule
    first_value: float
    first_position: tuple[int, ...]
    count: int
    smallest: float
    largest: float

    @property
    def message(self) -> str:
        place = f"/pytorch/aten/src/ATen/native/cuda/{self.rule.kernel}"
        return f"{place}: block: [0,0,0], thread: [0,0,0] Assertion `{self.rule.condition}` failed.\n"


class _Call:
    def __init__(self, operator: Operator, args: Arguments, kwargs: Keywords) -> None:
        self._parts = operator, args, kwargs

    def __getitem__(self, name: str) -> Tensor:
        operator, args, kwargs = self._parts
        return operator.argument(name, args, kwargs)


Rules = Callable[[_Call], Iterator[Rule]]


def _labels(kernel: str, condition: str, exempt: int | None = None) -> Rules:
    def rules(call: _Call) -> Iterator[Rule]:
        scores = call["self"]
        dimension = min(scores.dim() - 1, 1)
        classes = scores.shape[dimension] if scores.dim() else 1
        ignored = exempt if call["ignore_index"] is None else int(call["ignore_index"])
        yield Rule("label", call["target"], 0, classes - 1, kernel, condition, scores, dimension, ignored)

    return rules


def _along_dimension(kernel: str, condition: str, *, wraps: bool = False) -> Rules:
    def rules(call: _Call) -> Iterator[Rule]:
        subject = call["self"]
        dimension = int(call["dim"]) % max(subject.dim(), 1)
        size = subject.shape[dimension] if subject.dim() else 1
        yield Rule("index", call["index"], -size if wraps else 0, size - 1, kernel, condition, subject, dimension)

    return rules


def _advanced_indexing(call: _Call) -> Iterator[Rule]:
    subject, dimension = call["self"], 0
    condition = '-sizes[i] <= index && index < sizes[i] && "index out of bounds"'
    for index in call["indices"]:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            dimension += index.dim()
            continue
        if index is not None:
            size = subject.shape[dimension]
            yield Rule("index", index, -size, size - 1, "IndexKernel.cu: operator()", condition, subject, dimension)
        dimension += 1


def _flat_indexing(call: _Call) -> Iterator[Rule]:
    size = call["self"].numel()
    condition = 'idx < numel && idx >= -numel && "cuda_take_put_kernel() index out of bounds"'
    yield Rule("index", call["index"], -size, size - 1, "IndexKernel.cu: operator()", condition, call["self"])


def _table_rows(table: str, kernel: str, condition: str) -> Rules:
    def rules(call: _Call) -> Iterator[Rule]:
        yield Rule("index", call["indices"], 0, len(call[table]) - 1, kernel, condition, call[table])

    return rules


def _bags(call: _Call) -> Iterator[Rule]:
    kernel, indices = "EmbeddingBag.cu: EmbeddingBag_updateOutputKernel", call["indices"]
    yield from _table_rows("weight", kernel, "0 <= input_idx && input_idx < numRows")(call)
    yield Rule("index", call["offsets"], 0, len(indices), kernel, "end >= begin", indices)
    yield Rule("condition", call["offsets"], 0, math.inf, kernel, "end >= begin", derive=_bag_sizes)


def _bag_sizes(offsets: Tensor) -> Tensor:
    return offsets.diff(prepend=offsets[:1])


def _unpooling(call: _Call) -> Iterator[Rule]:
    kernel, condition = "MaxUnpooling.cu: max_unpooling_forward_kernel", "maxind >= 0 && maxind < outputImageSize"
    yield Rule("index", call["indices"], 0, math.prod(call["output_size"]) - 1, kernel, condition)


def _several_labels(call: _Call) -> Iterator[Rule]:
    def before_first_negative(labels: Tensor) -> Tensor:
        return labels * (labels.cummin(-1).values >= 0)

    scores, kernel = call["self"], "MultiLabelMarginCriterion.cu: multilabel_margin_loss_forward_kernel"
    if scores.dim():
        last, dimension = scores.shape[-1] - 1, scores.dim() - 1
        yield Rule(
            "label", call["target"], 0, last, kernel, _UNCHECKED, scores, dimension, derive=before_first_negative
        )


def _transcripts(call: _Call) -> Iterator[Rule]:
    scores, targets, lengths = call["log_probs"], call["targets"], call["target_lengths"]

    def without_padding(labels: Tensor) -> Tensor:
        return labels * (torch.arange(labels.shape[1], device=host.CPU) < labels.new_tensor(lengths)[:, None])

    is_padded = targets.dim() == 2 and isinstance(lengths, list) and len(lengths) == len(targets)
    if scores.dim() == 3 and (is_padded or targets.dim() == 1):
        kernel, derive = "LossCTC.cu: ctc_loss_log_alpha_gpu_kernel", without_padding if is_padded else None
        yield Rule("label", targets, 0, scores.shape[2] - 1, kernel, _UNCHECKED, scores, 2, derive=derive)


def _sorter(call: _Call) -> Iterator[Rule]:
    if (order := call["sorter"]) is not None and order.dim():
        yield Rule("index", order, 0, order.shape[-1] - 1, "Bucketization.cu: searchsorted", "sorter index in range")


def _binary_cross_entropy(call: _Call) -> Iterator[Rule]:
    for argument, name in (("self", "input_val"), ("target", "target_val")):
        yield Rule("probability", call[argument], 0, 1, "Loss.cu: operator()", f"{name} >= zero && {name} <= one")


def _bernoulli(call: _Call) -> Iterator[Rule]:
    chances = call["self"] if call["p"] is None else call["p"]
    if isinstance(chances, Tensor):
        yield Rule("probability", chances, 0, 1, "DistributionTemplates.h: operator()", "0 <= p1 && p1 <= 1")


def _multinomial(call: _Call) -> Iterator[Rule]:
    largest = torch.finfo(call["self"].dtype).max
    condition = "probability tensor contains either `inf`, `nan` or element < 0"
    yield Rule("probability", call["self"], 0, largest, "TensorCompare.cu: _assert_async_cuda_kernel", condition)


def _asserted(call: _Call) -> Iterator[Rule]:
    if call["self"].dtype == torch.bool:
        condition = str(call["assert_msg"] or "input[0] != 0")
        yield Rule("condition", call["self"], 1, 1, "TensorCompare.cu: _assert_async_cuda_kernel", condition)


_scatter_or_gather = _along_dimension(
    "ScatterGatherKernel.cu: operator()", 'idx_dim >= 0 && idx_dim < index_size && "index out of bounds"'
)

_RULES: dict[str, Rules] = {
    "nll_loss_forward": _labels("Loss.cu: nll_loss_forward_reduce_cuda_kernel_2d", "t >= 0 && t < n_classes"),
    "nll_loss2d_forward": _labels("NLLLoss2d.cu: nll_loss2d_forward_kernel", "t >= 0 && t < n_classes"),
    "multi_margin_loss": _labels(
        "MultiMarginLoss.cu: MultiMarginLoss_forward_kernel",
        'target_k >= 0 && target_k < dim && "target index is out of bounds"',
    ),
    "index_select": _along_dimension("Indexing.cu: indexSelectLargeIndex", "srcIndex < srcSelectDimSize"),
    "index_add": _along_dimension("Indexing.cu: indexFuncLargeIndex", "dstIndex < dstAddDimSize"),
    "index_reduce": _along_dimension("Indexing.cu: indexFuncLargeIndex", "dstIndex < dstAddDimSize"),
    "index_copy": _along_dimension(
        "IndexKernel.cu: operator()", 'idx >= 0 && idx < self_dim_size && "index_copy_(): index out of bounds"'
    ),
    "index_fill": _along_dimension(
        "IndexKernel.cu: operator()",
        'idx >= -self_dim_size && idx < self_dim_size && "index out of bounds"',
        wraps=True,
    ),
    **dict.fromkeys(["gather", "scatter", "scatter_add", "scatter_reduce"], _scatter_or_gather),
    **dict.fromkeys(["index", "_index_put_impl"], _advanced_indexing),
    **dict.fromkeys(["take", "put"], _flat_indexing),
    **dict.fromkeys(["_embedding_bag", "_embedding_bag_forward_only"], _bags),
    **dict.fromkeys(["max_unpool2d", "max_unpool3d"], _unpooling),
    **dict.fromkeys(["_ctc_loss", "_cudnn_ctc_loss"], _transcripts),
    "multilabel_margin_loss_forward": _several_labels,
    "searchsorted": _sorter,
    "embedding_renorm": _table_rows("self", "Embedding.cu: renorm_kernel", "0 <= idx && idx < num_weights"),
    "binary_cross_entropy": _binary_cross_entropy,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
    "_assert_async": _asserted,
}


def can_assert(qualified_name: str) -> bool:
    """Whether an overload such as `aten::scatter_.src` has rules."""
    return qualified_name.removeprefix("aten::").partition(".")[0].removesuffix("_") in _RULES


def rules_for(operator: Operator, args: Arguments, kwargs: Keywords) -> Iterator[Rule]:
    rules = _RULES.get(operator.name)
    return rules(_Call(operator, args, kwargs)) if rules else iter(())


def check(rule: Rule) -> Violation | None:
    if not rule.values.numel():
        return None
    with host.plain_dispatch():
        values = host.lower(rule.values)
        values = rule.derive(values) if rule.derive else values
        smallest, largest = values.aminmax()
        if smallest.item() >= rule.low and largest.item() <= rule.high:
            return None
        values = values.double() if values.is_floating_point() else values.long()
        counted = torch.ones_like(values, dtype=torch.bool) if rule.exempt is None else values != rule.exempt
        bad = counted & ~((values >= rule.low) & (values <= rule.high))
        if not bad.any():
            return None
        position = tuple(bad.nonzero()[0].tolist())
        seen = values[counted]
        return Violation(rule, values[position].item(), position, int(bad.sum()), seen.min().item(), seen.max().item())

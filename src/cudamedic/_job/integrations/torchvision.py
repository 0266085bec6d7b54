"""Registers its operators, and finds the labels that its detectors are given."""

import math
from collections.abc import Iterator

from torch import Tensor

from .. import extensions
from ..extensions import Executor
from ..operators.aten.products import convolution
from ..operators.registry import register
from ..probe import frames
from ..probe.tracking.tensor_origins import is_plain


def install(_executor: Executor) -> None:
    register("torchvision::nms", is_sized_by_values=True)
    register("torchvision::deform_conv2d", flops=convolution)
    register(
        "torchvision::_deform_conv2d_backward",
        flops=lambda args, _: 4.0 * args[0].numel() * math.prod(args[2].shape[1:]),
    )
    extensions.label_sources.append(_annotations)


def _annotations() -> Iterator[Tensor]:
    """The labels of a detector's boxes. Its outputs choose among them, but it takes each box as a proposal too."""
    for frame, _ in frames.current():
        targets = frames.look_up(frame, "targets") if frames.package(frame) == "torchvision" else None
        for target in targets if isinstance(targets, (list, tuple)) else ():
            if isinstance(target, dict) and is_plain(target.get("labels")):
                yield target["labels"]

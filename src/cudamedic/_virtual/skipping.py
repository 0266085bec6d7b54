"""What takes the place of values that were not computed: in an operator's results, on the host, and in assertions."""

from typing import Any

from torch import Tensor

from . import assertions, costs, host
from .listener import Listener
from .operators import Arguments, Keywords, Operator
from .unknown import Placeholder, Unknowns
from .weights import is_large_weight

_LAZY_COPY_BYTES = 4 * costs.MIB


class Skipper:
    def __init__(self, unknowns: Unknowns, listener: Listener) -> None:
        self._unknowns = unknowns
        self._listener = listener

    def skip(self, operator: Operator, args: Arguments, kwargs: Keywords, outputs: list[Tensor]) -> None:
        self._listener.skipped()
        if operator.name == "_amp_foreach_non_finite_check_and_unscale":
            outputs = args[0]  # `found_inf` keeps its 0, so that GradScaler takes the step
        placeholders = [self._unknowns.predict(operator, args, kwargs, output) for output in outputs]
        for output, placeholder in zip(outputs, placeholders, strict=True):
            if output.is_cuda:
                self._unknowns.mark(output, placeholder)
            elif operator.name == "copy":
                self._download_placeholder(output, args[1], placeholder)

    def _download_placeholder(self, destination: Tensor, source: Tensor, placeholder: Placeholder) -> None:
        self._listener.read_unknown()
        with host.plain_dispatch():
            if self._unknowns.is_known_in_part(source) and placeholder.choices < 2:
                destination.copy_(host.view(source))
            elif destination.nbytes >= _LAZY_COPY_BYTES and host.can_zero_lazily(destination):
                host.zero_lazily(destination)
            else:
                self._unknowns.write_out(destination, placeholder)
        if host.covers_storage(destination):
            self._unknowns.mark(destination, placeholder)

    def is_skipped_upload(self, destination: Tensor, source: Any) -> bool:
        """Whether to leave out even the CUDA kernel, which would first cast the whole tensor on the CPU."""
        if not isinstance(source, Tensor) or source.is_cuda:
            return False
        is_skipped = self._unknowns.get(source) is not None or is_large_weight(source)
        return is_skipped and source.shape == destination.shape  # last, since a lazy module's weight has no shape

    def read_scalar(self, operator: Operator, args: Arguments, inputs: list[Tensor]) -> Any:
        """The answer of `item` or `equal`, whether or not the inputs are known."""
        if self._unknowns.among(inputs):
            self._listener.read_unknown()
            if operator.name == "equal":
                return args[0].shape == args[1].shape
        with host.plain_dispatch():
            return operator.overload(*map(self._unknowns.stand_in, args))

    def first_violation(self, operator: Operator, args: Arguments, kwargs: Keywords) -> assertions.Violation | None:
        """Of the kernel's assertions, as far as the known values can tell."""
        for rule in assertions.rules_for(operator, args, kwargs):
            is_unknown = self._unknowns.get(rule.values) is not None
            if is_unknown and rule.kind == "label":
                self._listener.met_limit("labels", operator.name)
            # A placeholder is in any range, but says nothing of its neighbours.
            is_checked = not is_unknown or (self._unknowns.is_known_in_part(rule.values) and not rule.derive)
            if is_checked and (violation := assertions.check(rule)):
                return violation
        return None

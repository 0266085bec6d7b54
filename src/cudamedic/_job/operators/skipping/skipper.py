"""What takes the place of values that were not computed: in an operator's results, on the host, and in assertions."""

from typing import Any

import torch
from torch import Tensor

from ...._core.facts.limits import LimitKind
from .. import assertions, costs, host
from ..intercept import Arguments, Keywords, Operator
from ..listener import Listener
from . import routing, spans
from .placeholders import ORDINARY, Placeholder, Span, Unknowns, dropped_placeholder, is_integral
from .sizes import GuessedSizes
from .weights import is_large_weight

_LAZY_COPY_BYTES = 4 * costs.MIB
_UNSCALES = "_amp_foreach_non_finite_check_and_unscale"


def is_skipped_whole(operator: Operator) -> bool:
    """Whether it checks no value, and all that it writes is unknown once any of its arguments is. Most are."""
    is_special = operator.entry.assertions or operator.entry.moves_elements or operator.can_overwrite
    return not is_special and operator.name != _UNSCALES


class Skipper:
    def __init__(self, unknowns: Unknowns, listener: Listener) -> None:
        self._unknowns = unknowns
        self._listener = listener
        self.sizes = GuessedSizes(unknowns, listener)

    def skip(self, operator: Operator, args: Arguments, kwargs: Keywords, outputs: list[Tensor]) -> None:
        self._listener.skipped()
        if sampler := self._listener.sampler:
            sampler.before_skipping(operator, args, kwargs, outputs)
        if operator.name == _UNSCALES:
            outputs = args[0]  # `found_inf` keeps its 0, so that GradScaler takes the step
        placeholders = [self._unknowns.predict(operator, args, kwargs, output) for output in outputs]
        if self._unknowns.any_dropped:
            inherited = [spans.inherited(self._unknowns, operator, args, kwargs, output) for output in outputs]
            placeholders = list(map(_with_span, placeholders, inherited))
        for output, placeholder in zip(outputs, placeholders, strict=True):
            if output.is_cuda:
                traced = self.sizes.traced(operator, args, output, placeholder)
                self._unknowns.mark(output, routing.as_choice(operator, args, kwargs, output, traced))
            elif operator.name == "copy":
                self._download_placeholder(output, args[1], placeholder)

    def drop(self, output: Tensor, written: Span) -> None:
        """Keep only the span of integers that would be known if the host had room for them."""
        self._listener.skipped()
        self._unknowns.mark(output, dropped_placeholder(spans.after_writing(self._unknowns, output, written)))

    def skip_upload(self, destination: Tensor, source: Tensor) -> None:
        if spans.of(self._unknowns, source) and is_integral(destination):
            self.drop(destination, Span(destination.dtype))
        else:
            self._listener.skipped()
            self._unknowns.mark(destination, ORDINARY)

    def note_computed(self, overwritten: list[Tensor]) -> None:
        for tensor in overwritten:
            if (placeholder := self._unknowns.get(tensor)) is None:
                continue
            if host.covers_storage(tensor):
                self._unknowns.clear(tensor)
            elif placeholder.span:
                self.drop(tensor, spans.measured(tensor) if is_integral(tensor) else Span(tensor.dtype))

    def _note_reading(self, tensors: list[Tensor]) -> None:
        self._listener.read_unknown()
        if any(not mark.certain for mark in map(self._unknowns.get, tensors) if mark):
            self._listener.read_guess()
        for tensor in tensors:
            if mark := self._unknowns.get(tensor):
                self.sizes.note_reading(tensor, mark)
            # `torch.save` takes a storage as bare bytes, and the archive keeps its mark.
            is_being_saved = tensor.dtype == torch.uint8 and tensor.dim() == 1 and tensor.nbytes >= costs.MIB
            if is_integral(tensor) and not is_being_saved and spans.of(self._unknowns, tensor):
                self._listener.met_limit(LimitKind.DROPPED_READ, "dropped integers")

    def _download_placeholder(self, destination: Tensor, source: Tensor, placeholder: Placeholder) -> None:
        self._note_reading([source])
        with host.plain_dispatch():
            if self._unknowns.is_known_in_part(source) and placeholder.choices < 2:
                destination.copy_(host.view(source))
            elif (extreme := self.sizes.floats_at_extreme(source, placeholder)) is not None:
                destination.fill_(extreme)
            elif destination.nbytes >= _LAZY_COPY_BYTES and host.can_zero_lazily(destination):
                host.zero_lazily(destination)
            else:
                self._unknowns.write_out(destination, source, placeholder)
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
            self._note_reading(inputs)
            if operator.name == "equal":
                return args[0].shape == args[1].shape
            if (mark := self._unknowns.get(args[0])) and (extreme := self.sizes.floats_at_extreme(args[0], mark)):
                return extreme
            with host.plain_dispatch():
                return self._unknowns.read(args[0])
        with host.plain_dispatch():
            return operator.overload(*map(self._unknowns.stand_in, args))

    def first_violation(self, operator: Operator, args: Arguments, kwargs: Keywords) -> assertions.Violation | None:
        """Of the kernel's assertions, as far as the known values can tell."""
        for rule in assertions.rules_for(operator, args, kwargs):
            is_unknown = self._unknowns.get(rule.values) is not None
            if is_unknown and (span := spans.of(self._unknowns, rule.values)):
                if violation := self._check_span(operator, rule, span):
                    return violation
                continue
            if is_unknown and rule.kind == "label":
                self._listener.met_limit(LimitKind.LABELS, operator.name)
            if is_unknown and rule.kind == "probability" and (violation := self._check_samples(rule)):
                return violation
            # A placeholder is in any range, but says nothing of its neighbours.
            is_checked = not is_unknown or (self._unknowns.is_known_in_part(rule.values) and not rule.derive)
            if is_checked and (violation := assertions.check(rule)):
                return violation
            if not is_unknown:
                self._listener.checked(rule)
        return None

    def _check_samples(self, rule: assertions.Rule) -> assertions.Violation | None:
        sampler = self._listener.sampler
        first = sampler.rows_of(rule.values) if sampler and not rule.derive else None
        return None if first is None else assertions.check(rule._replace(values=first))

    def _check_span(self, operator: Operator, rule: assertions.Rule, span: Span) -> assertions.Violation | None:
        is_within = rule.low <= span.low and span.high <= rule.high
        if not rule.values.numel() or (is_within and not rule.derive):
            return None
        if span.low == span.high:  # so every element is known after all
            with host.plain_dispatch():
                host.lower(rule.values).fill_(span.low)
            return assertions.check(rule)
        problem = f"`{operator.name.strip('_')}` takes {rule.low:,} to {rule.high:,}"
        if span.is_bounded and not rule.derive:  # the values at fault may lie in a part that the job never uses
            problem += f", and they come from a tensor that may hold {span.low:,} to {span.high:,}"
        self._listener.met_limit(LimitKind.DROPPED_CHECK, problem)
        return None


def _with_span(placeholder: Placeholder, span: Span | None) -> Placeholder:
    """A prediction may have taken over the span of one of the inputs, which need not hold for the output."""
    if placeholder.span == span:
        return placeholder
    changed = placeholder._replace(span=span)
    return ORDINARY if changed == ORDINARY else changed  # that one is known by its identity

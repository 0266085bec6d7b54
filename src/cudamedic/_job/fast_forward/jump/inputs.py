"""Watches what the job's models are given, whatever made it: the sizes of their inputs, and the indices in them."""

from collections import Counter, defaultdict
from typing import Any

from torch import nn

from ... import private_torch
from ...operators import host
from ...operators.assertions import Rule
from ...probe import events
from ...probe.tracking.modules import Activity, CallSite
from ..replay.calls import Replayer
from ..replay.signatures import Signature, signature
from .rounds import SURE_TO_HAVE_MET
from .tails import Kind, Size, Tails

_FEW_SIZES = 8  # as of a last batch, or of the stages of a schedule


class _Dimension:
    """Of one input of one kind of model."""

    def __init__(self) -> None:
        self.meetings: Counter[int] = Counter()  # with each size
        self._latest = 0
        self._returns = 0  # to a size that it has had, from another
        self.changes = 0  # since a new one last came that had to be rehearsed

    def note(self, size: int) -> None:
        is_change, self._latest = size != self._latest, size
        self._returns += is_change and size in self.meetings
        self.changes += is_change
        self.meetings[size] += 1

    @property
    def may_have_more(self) -> bool:
        """Sizes that only rise or fall follow a schedule."""
        count = len(self.meetings)
        return count > _FEW_SIZES and self._returns > 0 and self.changes < SURE_TO_HAVE_MET * count

    @property
    def has_shown_its_bounds(self) -> bool:
        ends = min(self.meetings), max(self.meetings)
        return ends[0] == ends[1] or all(self.meetings[end] >= SURE_TO_HAVE_MET for end in ends)


class ModelInputs:
    _replayer: Replayer
    _activity: Activity

    def __init__(self, tails: Tails) -> None:
        self._tails = tails
        self._dimensions: dict[Any, _Dimension] = defaultdict(_Dimension)
        self._called: set[_Dimension] = set()  # in this round
        self._with_new_size: set[_Dimension] = set()
        self._fussy: set[_Dimension] = set()  # those of models that replay must rehearse for each size
        self._highest: dict[tuple[str, float], float] = {}  # of each range of indices
        self._unlike_seen = 0
        self.records = 0  # new extremes, of a size or an index
        self.calls = self.calls_at_record = 0  # the second leaves out an index outside any model, as into a buffer
        self._rows = 0
        # Of the round that has last ended:
        self.rows = 0
        self.has_more_sizes = self.has_unbounded_sizes = False

    def install(self, replayer: Replayer, activity: Activity) -> None:
        self._replayer, self._activity = replayer, activity

    def watch(self) -> None:
        """Until the job ends, since the tracking of a loop has pauses."""
        if self._note_call not in self._activity.before_call:
            self._activity.before_call.append(self._note_call)
            events.compiled_call.before(self._note_compiled_call)
        self._rows = 0

    def watch_indices(self) -> None:
        if self._note_check not in events.rule_held:
            events.rule_held.append(self._note_check)

    def _note_compiled_call(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        """The models that it calls are not seen."""
        self._note_tails(function.__name__, function.__name__, args, kwargs)

    def _note_tails(self, place: object, name: str, args: Any, kwargs: Any) -> Signature:
        with private_torch.no_torch_function():
            found = signature(args, kwargs)
            axes = [axis for each in found.tensors for axis in range(each.dim())]
        for position, (size, axis) in enumerate(zip(found.sizes, axes, strict=True)):
            self._tails.note(Size((place, len(axes), position), axis, f"the input of `{name}`", Kind.INPUT), size)
        return found

    def _note_call(self, model: nn.Module, _site: CallSite, args: Any, kwargs: Any) -> None:
        if not (model._modules or model._parameters) or private_torch.is_in_backward():
            return
        self.calls += 1
        found = self._note_tails((type(model), model.training), type(model).__name__, args, kwargs)
        with private_torch.no_torch_function():
            self._rows += max((each.shape[0] for each in found.tensors if each.shape), default=0)
        for position, size in enumerate(found.sizes):
            dimension = self._dimensions[type(model), model.training, len(found.sizes), position]
            if (met := dimension.meetings) and size not in met:
                if not min(met) < size < max(met):
                    self.records, self.calls_at_record = self.records + 1, self.calls
                self._with_new_size.add(dimension)
            dimension.note(size)
            self._called.add(dimension)

    def end_round(self) -> None:
        if self._unlike_seen != (unlike := self._replayer.unlike_sizes):
            self._fussy |= self._with_new_size
            for dimension in self._with_new_size:
                dimension.changes = 0
        self.has_more_sizes = any(each.may_have_more for each in self._called & self._fussy)
        self.has_unbounded_sizes = not all(each.has_shown_its_bounds for each in self._called)
        self.rows, self._rows, self._unlike_seen = self._rows, 0, unlike
        self._called, self._with_new_size = set(), set()

    def _note_check(self, rule: Rule) -> None:
        if rule.derive or rule.kind not in ("label", "index") or not rule.values.numel():
            return
        with host.plain_dispatch():
            highest = max(host.few_integers(rule.values) or [host.lower(rule.values).max().item()])
        if highest > self._highest.setdefault(key := (rule.kind, rule.high), highest):
            self._highest[key], self.records = highest, self.records + 1
            if rule.kind == "label" or self._activity.is_in_model():
                self.calls_at_record = self.calls

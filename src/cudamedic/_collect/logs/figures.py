"""Notices nan in a figure that is not named loss, such as `mse=nan`.

Many metrics are 0/0 in a healthy run, so a figure counts only if it is a well-known loss, or if it stays nan in the
lines of training steps. Until a line has nan or inf in it, nothing is parsed.
"""

import math
import re
from collections import deque
from dataclasses import dataclass

from ..._core.facts.log import Message, Spot, Trend
from .cleaning import Line

_LOSS_NAMES = (
    "r?mse|mae|nll|bce|ce|xent|cross[_ ]?entropy|huber|ppl|perplexity|elbo|kld?|recon|cost|objective|criterion|bp[bcd]"
)
_LOSS_NAME = re.compile(rf"(?:^|[_/. ])(?:{_LOSS_NAMES})$")
_VALUE = r"['\"]?(?:tensor\(|\[)?(-?(?:nan|inf|\d{1,12}(?:\.\d{0,20})?(?:e[+-]?\d{1,3})?))(?![\w/])"
_FIGURE = re.compile(
    rf"(?<![\w/.-])((?:(?:best|min|max|val\w{{0,7}}|eval|test|dev) )?"
    rf"(?:[a-z][\w/.]{{0,40}}(?=['\"]? ?[:=])|(?:{_LOSS_NAMES}|train[_/]\w{{1,30}})(?= )))['\"]? ?[:=]? {{0,9}}{_VALUE}"
)
_NOT_FINITE = re.compile(r"(?:nan|inf)\b")
# Undefined when a class is absent or no episode has ended, or else a setting, a clock or a record.
_MAY_BE_NAN = re.compile(
    r"loss|norm|best|min|max|val|test|dev|acc|prec|recall|f1|auc|iou|dice|corr|pearson|spearman|kappa|score|r2|rew|return"
    r"|explained|class|rat(?:e|io)|time|eta|speed|util|temp|power|mem|lr|scale|(?:^|[_/])(?:m?a[pr]|ep)(?![a-z])"
)
_STEP = re.compile(r"step|epoch|iter|batch|it/s|s/it|\d/\d")
_RECENT_LINES = 40
_MAX_LABELS = 32
_MIN_READINGS = 3
_MIN_FIGURES_NEVER_FINITE = 3


@dataclass
class _Lapse:
    start: Line
    value: float
    was_finite: bool
    count: int = 0


class FigureParser:
    def __init__(self, log: str) -> None:
        self._log = log
        self._recent: deque[str] = deque(maxlen=_RECENT_LINES)
        self._lapses: dict[str, _Lapse] = {}

    def feed(self, line: Line, text: str) -> None:
        """`text` is the line in lower case."""
        if self._lapses or (("nan" in text or "inf" in text) and _NOT_FINITE.search(text)):
            figures = _figures(text)
            if any(math.isfinite(value) and _is_loss(label) for label, value in figures):
                self._lapses = {label: lapse for label, lapse in self._lapses.items() if _is_loss(label)}
                figures = [(label, value) for label, value in figures if _is_loss(label)]
            for label, value in figures:
                self._add(label, value, line)
        self._recent.append(text)

    def _add(self, label: str, value: float, line: Line) -> None:
        if math.isfinite(value):
            self._lapses.pop(label, None)
            return
        is_new = label not in self._lapses and len(self._lapses) < _MAX_LABELS
        if is_new and not _MAY_BE_NAN.search(label) and (_is_loss(label) or _STEP.search(line.text.lower())):
            earlier = (figure for text in self._recent if label in text for figure in _figures(text))
            self._lapses[label] = _Lapse(line, value, any(name == label and math.isfinite(x) for name, x in earlier))
        if label in self._lapses:
            self._lapses[label].count += 1

    def divergences(self, last_sound_line: int) -> list[Message]:
        """`last_sound_line` is the last with a finite loss: whatever became nan before it has not hurt the training."""
        for label, lapse in sorted(self._lapses.items(), key=lambda pair: not _is_loss(pair[0])):
            if lapse.start.number > last_sound_line and self._counts(label, lapse):
                spot = Spot(self._log, lapse.start.number)
                trend = Trend(label, (lapse.value,), lapse.count, spot)
                return [Message(spot, "logged", "", lapse.start.text.strip(), divergence=trend)]
        return []

    def _counts(self, label: str, lapse: _Lapse) -> bool:
        """An untrained model's perplexity is inf, and a setting can be nan: one sign alone is not enough."""
        if _is_loss(label):
            return sum((lapse.was_finite, math.isnan(lapse.value), lapse.count > 1)) >= 2
        together = sum(other.start == lapse.start for other in self._lapses.values())
        is_lasting = math.isnan(lapse.value) and lapse.count >= _MIN_READINGS
        return is_lasting and (lapse.was_finite or together >= _MIN_FIGURES_NEVER_FINITE)


def _figures(text: str) -> list[tuple[str, float]]:
    return [(label, float(value)) for label, value in _FIGURE.findall(text)]


def _is_loss(label: str) -> bool:
    return bool(_LOSS_NAME.search(label))

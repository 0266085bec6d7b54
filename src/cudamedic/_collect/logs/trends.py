"""Follows the numbers that a job prints as it trains: its losses, its loss scale and its GPU memory."""

import math
import re
from dataclasses import dataclass, field

from ..._core.facts.log import Message, Spot, Trend
from .cleaning import Line
from .figures import FigureParser

_NUMBER = r"\d{1,12}(?:\.\d{0,20})?(?:e[+-]?\d{1,3})?"
_LOSS = re.compile(
    rf"(?<![\w/])((?:(?:best|min|lowest|val\w{{0,7}}|eval|test) )?[\w/]{{0,40}}(?:loss[\w/]{{0,40}}|grad_norm))"
    rf"(?: is)?['\"]? {{0,3}}[:=]? {{0,9}}['\"]?(?:tensor\(|\[)?(-?(?:nan|inf|{_NUMBER}))(?![\w/])"
)
_YOLO_ROW = re.compile(rf"\s*\d+/\d+ +(?P<memory>{_NUMBER})g +(?P<loss>nan|{_NUMBER}) ")
# The tables of fastai and of transformers' Trainer.
_TABLE_HEAD = re.compile(r"[\s|]*(?:epoch|step)[\s|]+tr[a-z]{1,6}[ _]loss(?![\s:=]*(?:\d|nan))")
_TABLE_ROW = re.compile(rf"[\s|]*\d{{1,9}}[\s|]+(nan|(?=\d+\.){_NUMBER})(?:[\s|]|$)")
_SCALE = re.compile(rf"(?:reducing|setting)(?: loss scale)? to:? ({_NUMBER})")
_MEMORY = re.compile(
    r"(?<![a-z])((?:(?:max|peak|gpu|cuda|cpu|host|ram|free|total|used)[ _])?(?:mem(?:ory)?|vram"
    r"|alloc(?:ated)?|reserved)"
    rf"(?:[ _](?:allocated|reserved|used|usage|free))?)(?: ?\(?[gm]i?b\)?)?['\"]? ?[:=]? {{0,6}}({_NUMBER})"
)
_MEMORY_BY_UNIT = re.compile(
    rf"(?<![a-z])(gpu|cuda|used)\W{{1,4}}({_NUMBER}) ?[gm]i?b?\b|(?<![\d.])({_NUMBER}) ?[gm]i?b (allocated|used)"
)
_MEMORY_WORD = re.compile("mem|alloc|vram|gpu|cuda|used")
_NOT_A_TRAINING_LOSS = re.compile(r"best|min|lowest|val|test|scale|weight")
_NOT_A_PRESENT_LOSS = re.compile(r"best|min|lowest|scale|weight|grad_norm")
_TOTALS = ("loss", "total_loss")
_NOT_GPU_MEMORY = re.compile(r"cpu|host|\bram|free|total")
_MAX_LABELS = 32
_MAX_VALUES = 64
_MIN_BAD_GRADIENT_NORMS = 5  # a few are how mixed precision finds its scale


@dataclass
class _Series:
    start: Spot
    text: str
    values: list[float] = field(default_factory=list)
    count: int = 0
    stride: int = 1
    latest: float = math.nan

    def add(self, value: float) -> None:
        if self.count % self.stride == 0:
            self.values.append(value)
        if len(self.values) > _MAX_VALUES:
            self.values, self.stride = self.values[::2], self.stride * 2
        self.count, self.latest = self.count + 1, value

    def trend(self, label: str) -> Trend:
        is_latest_kept = (self.count - 1) % self.stride == 0
        return Trend(label, (*self.values, *([] if is_latest_kept else [self.latest])), self.count, self.start)


class TrendParser:
    def __init__(self, log: str) -> None:
        self._log = log
        self.last_loss: Spot | None = None
        self._is_in_table = False
        self._figures = FigureParser(log)
        self._last_sound_line = 0
        self._once_finite: set[str] = set()
        self._diverged: dict[str, _Series] = {}
        self._scale: _Series | None = None
        self._memory: dict[str, _Series] = {}

    def feed(self, line: Line) -> None:
        text = line.text.lower()
        self._figures.feed(line, text)
        if "overflow" in text and (scale := _SCALE.search(text)):
            if self._scale is None or float(scale[1]) > self._scale.latest:
                self._scale = self._series(line)
            self._scale.add(float(scale[1]))
        elif "loss" in text:
            self._is_in_table = self._is_in_table or bool(_TABLE_HEAD.match(text))
            self._add_losses([(label, float(value)) for label, value in _LOSS.findall(text)], line)
        elif "g " in text and (row := _YOLO_ROW.match(text)):
            self._add_loss("loss", float(row["loss"]), line)
            self._add_memory("gpu_mem", float(row["memory"]), line)
        elif self._is_in_table and (row := _TABLE_ROW.match(text)):
            self._add_loss("loss", float(row[1]), line)
        if _MEMORY_WORD.search(text) and "out of memory" not in text and "|" not in text[:2]:
            found = _MEMORY_BY_UNIT.findall(text)
            by_unit = [(before or after, first or second) for before, first, second, after in found]
            for label, value in _MEMORY.findall(text) or by_unit:
                self._add_memory(label, float(value), line)

    def _add_memory(self, label: str, value: float, line: Line) -> None:
        if label not in self._memory and len(self._memory) < _MAX_LABELS and not _NOT_GPU_MEMORY.search(label):
            self._memory[label] = self._series(line)
        if label in self._memory:
            self._memory[label].add(value)

    def _add_losses(self, losses: list[tuple[str, float]], line: Line) -> None:
        """A term that is nan beside a finite total is no part of that total. Trainer prints a total of nan as 0."""
        is_total_sound = any(label in _TOTALS and 0 < abs(value) < math.inf for label, value in losses)
        for label, value in losses:
            if math.isfinite(value) or not is_total_sound or label in (*_TOTALS, "grad_norm"):
                self._add_loss(label, value, line)

    def _add_loss(self, label: str, value: float, line: Line) -> None:
        if math.isfinite(value) and not _NOT_A_PRESENT_LOSS.search(label):
            self._last_sound_line = line.number
        if _NOT_A_TRAINING_LOSS.search(label):
            return
        self.last_loss = Spot(self._log, line.number)
        if math.isfinite(value):
            self._diverged.pop(label, None)
            if len(self._once_finite) < _MAX_LABELS:
                self._once_finite.add(label)
        elif label in self._diverged or len(self._diverged) < _MAX_LABELS:
            self._diverged.setdefault(label, self._series(line)).add(value)

    def _series(self, line: Line) -> _Series:
        return _Series(Spot(self._log, line.number), line.text.strip())

    def memory(self) -> list[Trend]:
        return [series.trend(label) for label, series in self._memory.items()]

    def divergences(self) -> list[Message]:
        """A loss that never comes back from nan, and a loss scale that has fallen to 1 or less."""
        found = [
            (series, series.trend(label))
            for label, series in self._diverged.items()
            if (series.count >= _MIN_BAD_GRADIENT_NORMS if "grad_norm" in label else True)
            and (series.count > 1 or label in self._once_finite or math.isnan(series.latest))
        ][:1]
        if self._scale and self._scale.latest <= 1 and self._scale.count > 1:
            found.append((self._scale, self._scale.trend("loss scale")))
        messages = [Message(trend.start, "logged", "", series.text, divergence=trend) for series, trend in found]
        return messages or self._figures.divergences(self._last_sound_line)

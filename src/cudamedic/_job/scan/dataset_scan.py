"""The scan of one dataset: what the job's own passes leave unread, workers of ours read."""

import contextlib
import functools
import itertools
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.facts.data import Suspect
from ..fast_forward.replay.batches import fillers, spare_copy
from ..probe.loops.passes import Key, Pass, Reading, Substitute, indices_in
from . import sampling
from .dataset import Dataset, Sizes
from .extremes import ELEMENTS, Records, measure
from .fields import fields_of
from .reader import BatchReader, OnLoss, large_floats, pickled
from .sampling import Rung, Unread
from .workers import Lost

_SECONDS_FOR_UNREACHED = 2.0  # samples that the job never comes to
_MAX_UNREACHED = 200_000
_MAX_UNREAD = 20_000_000  # listing more would take gigabytes
_ROUNDS_AHEAD = 8  # through the dataset, for a sampler that draws it over and over in one pass


class Deadlines(NamedTuple):
    """As `time.monotonic` gives them. Past `give_up_at`, a scan goes on only if it can end in time."""

    end: float
    give_up_at: float

    @staticmethod
    def within(seconds: float) -> "Deadlines":
        return Deadlines(time.monotonic() + seconds, math.inf)


class DatasetScan:
    def __init__(self, reading: Reading, folder: Path, on_loss: OnLoss) -> None:
        self.reading = reading
        self.records = Records()
        self.sizes = Sizes(len(reading.is_read or ()) or (reading.samples if reading.is_foreign else 0) or 0)
        self.sound_key: Key = None  # of the first batch that the job was given
        self.length: int | None = None  # of a pass
        self.suspects: list[Suspect] = []
        self.is_settled = False
        self._folder = folder
        self._on_loss = on_loss

    @property
    def loader(self) -> tuple[str, int, int]:
        return *(self.reading.line or ("", 0)), self.reading.samples or 0

    def _reader(self, dataset: Dataset) -> BatchReader:
        return BatchReader(dataset, self.reading, self.records, self._folder, self._on_loss)

    def lend_workers(self, this: Pass, iterator: Any, dataset: Dataset, batch: Any, *, has_values: bool) -> None:
        """The job gets every batch of its pass, but from all cores."""
        keys = list(this.withdraw(iterator))
        spares = {} if has_values else large_floats(batch)
        this.owe(len(keys), self._reader(dataset).stream(keys, spares), after=len(this.drawn))

    def read_ahead(
        self, this: Pass, iterator: Any, dataset: Dataset, reach: float, spare: list[Any], until: Deadlines
    ) -> None:
        """The job gets the batches that stand out at once, and then the `spare` one in the place of all the rest."""
        samples = self.reading.samples or 0
        most = max(min(_ROUNDS_AHEAD * samples, _MAX_UNREAD), 2 * samples) // this.batch_size + 1
        withdrawn = list(itertools.islice(this.withdraw(iterator), most))
        kept = int(min(max(reach - len(this.drawn), 0), len(withdrawn))) if spare else 0
        iterator._sampler_iter = itertools.chain(withdrawn[kept:], iterator._sampler_iter)
        keys, reader = [*this.drawn, *withdrawn][: int(min(reach, this.length or 0))], self._reader(dataset)
        if len(withdrawn) == most and self.reading.is_read is not None:
            keys = list(sampling.with_new_samples(keys, bytearray(self.reading.is_read)))
        reader.scan(keys, *until)
        self.reading.swaps += reader.substitutes()
        self._note_unread(keys)
        this.owe(kept, fillers(spare), after=len(this.drawn))

    def read_stream_ahead(self, this: Pass, iterator: Any, reach: float, spare: list[Any], until: Deadlines) -> None:
        """Likewise, through the job's own iterator."""
        first, size = this.loop.position, this.loader.batch_size or 1
        kept: dict[Any, Substitute] = {}
        turn, latest, errors = first, next(fillers(spare)), []
        try:
            while turn - first < reach and time.monotonic() < until.give_up_at:
                batch, turn = iterator._next_data(), turn + 1
                latest = Substitute(functools.partial(_given, batch), None, False, turn)
                self.reading.note(None, size)
                if self.records.note(measure(fields_of(batch, size)), turn):
                    kept = {each: kept.get(each, latest) for each in self.records.holders() if each in (*kept, turn)}
        except StopIteration:
            this.end_at(turn)
        except Exception as error:
            turn += 1
            errors.append(Substitute(functools.partial(_given, error), None, False, turn))
        this.drawn.clear()
        early = [each for each in kept.values() if each is not latest] + errors
        others = itertools.islice(fillers(spare), max(turn - first - len(early) - 1, 0))
        this.owe(turn - first, itertools.chain(early, others, [latest]), after=0)

    def _note_unread(self, keys: list[Key]) -> None:
        is_read = self.reading.is_read
        missed = [] if is_read is None else (index for key in keys for index in indices_in(key) if not is_read[index])
        self.reading.unread = len(set(missed))

    def _unread(self, dataset: Dataset, *, is_alone: bool, is_forked: bool = True) -> Unread | None:
        arguments = dataset, self.reading.is_read or bytearray(1), self.length or 0, self.sound_key
        found = dataset.run(functools.partial(sampling.unread, *arguments, is_alone=is_alone), is_forked=is_forked)
        return None if isinstance(found, Lost) else found

    def plant_extremes(
        self, dataset: Dataset, until: Deadlines, *, is_alone: bool, is_forked: bool, with_fixed_order: bool
    ) -> None:
        """Read all that is left, and have the job's next batches be those that stand out, and the largest possible."""
        unread = self._unread(dataset, is_alone=is_alone, is_forked=is_forked)
        self.is_settled = True
        if unread is None or not (unread.chance or with_fixed_order):
            return
        reader = self._reader(dataset)
        reader.scan(unread.keys, *until, is_forked=is_forked)
        self._note_unread(unread.keys if unread.chance else [])
        worst = [self._saved(dataset, rung) for rung in self._ladder(dataset, 0, only_worst=True)] if is_forked else []
        self.reading.swaps += [reader.substitute(key, file) for key, file in worst] + reader.substitutes()

    def settle(self, dataset: Dataset | None, until: Deadlines, room: float, *, is_alone: bool) -> None:
        """Read what the job has left, and note batches for a second rehearsal. The card has `room` times its peak."""
        reading, self.is_settled = self.reading, True
        if reading.is_read is None or reading.unread:  # the scan has given up already
            return
        left = len(reading.is_read) - reading.count
        if left > (_MAX_UNREACHED if reading.is_in_order else _MAX_UNREAD):
            reading.unread = 0 if reading.is_in_order else left
        elif left:
            can_read = dataset and dataset.can_fetch(self.sound_key)
            if dataset and can_read and (unread := self._unread(dataset, is_alone=is_alone)):
                self._read_rest(dataset, unread, until)
            elif not reading.is_in_order:
                reading.unread = left
                self.suspects.append(Suspect(self.loader, "", 1 / (self.length or 1)))
        largest = self.records.furthest("", ELEMENTS)
        if dataset and not reading.is_in_order:
            for rung in self._ladder(dataset, largest * math.sqrt(room)):  # attention takes the square of a length
                if file := self._saved(dataset, rung)[1]:
                    found = Suspect(
                        self.loader, str(file), rung.chance, True, True, rung.is_upper_bound, _as_fact(rung.key)
                    )
                    self.suspects.append(found)

    def _read_rest(self, dataset: Dataset, unread: Unread, until: Deadlines) -> None:
        reader = self._reader(dataset)
        reader.scan(unread.keys, *(until if unread.chance else Deadlines.within(_SECONDS_FOR_UNREACHED)))
        if unread.chance:
            self._note_unread(unread.keys)
            for key, file in reader.suspects() if self.reading.batches > 1 else ():  # or the job has only peeked
                chance = unread.chance * min(unread.weights.get(index, 1) for index in indices_in(key))
                self.suspects.append(Suspect(self.loader, str(file or ""), chance, unread.repeats, key=_as_fact(key)))

    def _ladder(self, dataset: Dataset, too_many: float, *, only_worst: bool = False) -> list[Rung]:
        largest = self.records.furthest("", ELEMENTS)
        arguments = dataset, self.length or 0, len(indices_in(self.sound_key)), largest, too_many

        def climb() -> list[Rung]:
            with contextlib.suppress(Exception):  # such a batch cannot be collated, or the keys are no indices
                return sampling.largest_batches(*arguments, only_worst=only_worst)
            return []

        found = dataset.run(climb) if dataset.is_batched and self.sizes.vary() else []
        return [] if isinstance(found, Lost) else found

    def _saved(self, dataset: Dataset, rung: Rung) -> tuple[Key, Path | None]:
        content = dataset.run(lambda: pickled(dataset.fetch(rung.key)))
        if not isinstance(content, bytes):
            return rung.key, None
        file = self._folder / f"{id(self)}-{rung.elements}.batch"
        self._folder.mkdir(exist_ok=True)
        file.write_bytes(content)
        return rung.key, file


def _as_fact(key: Key) -> tuple[int, ...]:
    return tuple(map(int, indices_in(key)))


def _given(batch: Any) -> Any:
    if isinstance(batch, Exception):
        raise batch
    return batch


def spare_of(batch: Any, *, is_training: bool) -> list[Any]:
    """Evaluation may look its samples up by their names, so it gets no batch twice."""
    return spare_copy(batch) if is_training else []

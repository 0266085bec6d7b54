"""Works out what a name means in a job, and so how to give it another value."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..._core import wording
from ..._core.errors import MisuseError
from ..._core.facts import Place
from ..._core.facts.trials import Definition, JobSurvey, LoaderUse, TrialSettings, plain_name
from ..._core.source import syntax
from .trials import TrialChange

BATCH_SIZE = "batch_size"
BATCH_NAMES = (BATCH_SIZE, "batchsize", "batch", "bs", "bsz", "train_batch_size")

_ARGUMENT = re.compile(r"(?P<name>[-+]{0,2}[^\W\d][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
_MAX_NAMES_LISTED = 8


@dataclass(frozen=True)
class Setting:
    """A setting, and the one way in which it is changed: in the command, at its definitions, or in DataLoaders."""

    name: str
    source: str
    written: int | None
    places: tuple[Place, ...] = ()
    command: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()  # of the command's words that end in the value
    definitions: tuple[Definition, ...] = ()
    is_in_loaders: bool = False

    def at(self, value: int) -> TrialChange:
        words = [re.sub(r"[0-9]+$", str(value), w) if i in self.positions else w for i, w in enumerate(self.command)]
        settings = TrialSettings(
            names=tuple({plain_name(definition.name) for definition in self.definitions}),
            value=value,
            definitions=self.definitions,
            loader_size=self.written if self.is_in_loaders else None,
        )
        return TrialChange(f"{self.name}={value}", settings, tuple(words) or None)


def find_setting(name: str, command: tuple[str, ...], survey: JobSurvey) -> Setting:
    """Raises MisuseError if the job has no such setting."""
    setting = _in_command(name, name, command) or _in_code(name, name, survey)
    if setting is None and plain_name(name) == BATCH_SIZE:
        setting = _in_loaders(name, survey)
    if setting is None:
        raise MisuseError(f"--vary {name}: the job has no such flag, argument or variable{_hint(name, survey)}")
    return setting


def default_setting(command: tuple[str, ...], survey: JobSurvey) -> Setting:
    """The DataLoader's batch size. If a setting gives it, that is changed, so that all else that uses it follows."""
    found = (_in_command(BATCH_SIZE, name, command) or _in_code(BATCH_SIZE, name, survey) for name in BATCH_NAMES)
    named = {name: setting for name, setting in zip(BATCH_NAMES, found, strict=True) if setting}
    loader = main_loader(survey)
    if loader is not None:
        read = set(map(plain_name, syntax.names_at(loader.place.file, loader.place.line))) if loader.place else ()
        named = {
            name: setting for name, setting in named.items() if name in read and setting.written == loader.batch_size
        }
    setting = next(iter(named.values()), None) or _in_loaders(BATCH_SIZE, survey)
    if setting is None:
        hint = _hint(BATCH_SIZE, survey)
        raise MisuseError(f"the job takes no batches from a DataLoader: name a setting with --vary NAME=LOW:HIGH{hint}")
    return setting


def main_loader(survey: JobSurvey) -> LoaderUse | None:
    """The one that the job trains on, or else its first."""
    return max(survey.loaders, key=lambda loader: loader.trains, default=None)


def _hint(name: str, survey: JobSurvey) -> str:
    names = {plain_name(other): other for other in reversed(survey.other_names)}
    if close := difflib.get_close_matches(plain_name(name), names, n=1):
        return f" (did you mean {names[close[0]]}?)"
    return f" (it has {', '.join(survey.other_names[:_MAX_NAMES_LISTED])})" if names else ""


def _is_spelt(name: str, spelling: str) -> bool:
    """`train.size` is one spelling of `size`, and not the other way round."""
    name, spelling = (text.lstrip("-+").replace("-", "_") for text in (name, spelling))
    return spelling == name or spelling.endswith(f".{name}")


def _in_command(label: str, name: str, command: tuple[str, ...]) -> Setting | None:
    found: dict[int, tuple[str, str]] = {}  # by position, the spelling and the value
    for position, word in enumerate(command):
        match = _ARGUMENT.fullmatch(word)
        if position and match and word != "-m" and _is_spelt(name, match["name"]):
            if match["value"] is not None:
                found[position] = match["name"], match["value"]
            elif word.startswith("-"):
                found[position + 1] = word, (*command, "")[position + 1]
    if not found:
        return None
    for spelling, value in found.values():
        if not re.fullmatch(r"[0-9]{1,18}", value):
            raise MisuseError(f"{spelling} cannot be varied: the command gives it {value!r}, not a whole number")
    return Setting(label, f"the argument `{spelling}`", int(value), command=command, positions=tuple(found))


def _in_code(label: str, name: str, survey: JobSurvey) -> Setting | None:
    alike = [each for each in survey.definitions if plain_name(each.name) == plain_name(name)]
    exact = [each for each in alike if _is_spelt(name, each.name) or _is_spelt(name, f"{each.owner}.{each.name}")]
    chosen = _deciding(exact or alike)
    if not chosen:
        return None
    last = chosen[-1]
    places = tuple(dict.fromkeys(each.place for each in chosen if each.place))
    where = f" at {wording.listed(map(wording.at, places))}" if places else ""
    source = f"the flag `{last.name}`" if last.kind == "flag" else f"`{last.name}`{where}"
    return Setting(label, source, last.value, places, definitions=tuple(chosen))


def _deciding(definitions: Sequence[Definition]) -> list[Definition]:
    """Of the definitions of one name, those that the user would edit. The one that counts comes last."""

    def of_kind(*kinds: str) -> list[Definition]:
        return [each for each in definitions if each.kind in kinds]

    if outer := of_kind("flag", "variable"):
        owners, values = {each.owner for each in outer}, {each.value for each in outer}
        # `Config(size=64)` overrides the class's default, and a function's own variable may merely repeat a value.
        also = [each for each in of_kind("keyword") if each.owner in owners and each.owner]
        also += [each for each in of_kind("local") if each.value in values]
        return [each for each in definitions if each in outer or each in also]
    if local := of_kind("local"):
        return [each for each in local if each.value == local[0].value]
    passed = [each for each in of_kind("keyword") if each.owner != "DataLoader"]
    if passed:
        return [each for each in of_kind("keyword", "default") if each.value == passed[0].value]
    return of_kind("default") or of_kind("computed")[:1]


def _in_loaders(label: str, survey: JobSurvey) -> Setting | None:
    main = main_loader(survey)
    if main is None:
        return None
    places = tuple(dict.fromkeys(e.place for e in survey.loaders if e.place and e.batch_size == main.batch_size))
    where = f" at {wording.listed(map(wording.at, places))}" if places else ""
    source = f"the batch size of the DataLoader{'s' if len(places) > 1 else ''}{where}"
    return Setting(label, source, main.batch_size, places, is_in_loaders=True)

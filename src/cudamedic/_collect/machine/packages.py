"""Reads the metadata of torch and its companions from another Python's search path. It imports none of them."""

import importlib.metadata
import re
from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..._core.facts.machine import Package
from ..._core.facts.machine_survey import COMPANIONS

_WANTED = re.compile("|".join(["torch", *COMPANIONS, "xformers", "deepspeed", r"nvidia-cudnn(-cu[0-9]+)?"]))


def read_packages(search_path: Sequence[str]) -> tuple[Package, ...]:
    found: dict[str, Package] = {}
    for distribution in importlib.metadata.distributions(path=list(search_path)):
        try:
            metadata = distribution.metadata
            name, version, summary = (metadata.get_all(key, [""])[0] for key in ("Name", "Version", "Summary"))
            if _WANTED.fullmatch(name := canonicalize_name(name)):
                found.setdefault(name, Package(name, version, summary, _torch_requirement(distribution.requires or [])))
        except (OSError, ValueError, TypeError, AttributeError):  # what an interrupted install left behind
            continue
    return tuple(found[name] for name in sorted(found))


def _torch_requirement(lines: Sequence[str]) -> str | None:
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if requirement.name == "torch" and requirement.marker is None:
            return str(requirement.specifier) or None
    return None

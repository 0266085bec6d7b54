"""Keeps one process's survey in a file. It changes seldom, so each change is written at once."""

import contextlib
import dataclasses
import json
import os
from typing import Any

from ...._core.facts.trials import SURVEYS, JobSurvey


class SurveyFile:
    def __init__(self, facts_folder: str) -> None:
        self._folder = os.path.join(facts_folder, SURVEYS)
        self.survey = JobSurvey()

    def note(self, **fields: Any) -> None:
        survey = dataclasses.replace(self.survey, **fields)
        if survey != self.survey:
            self.survey = survey
            path = os.path.join(self._folder, str(os.getpid()))
            with contextlib.suppress(OSError):
                with open(f"{path}.new", "w", encoding="utf-8") as file:
                    json.dump(dataclasses.asdict(survey), file)
                os.replace(f"{path}.new", f"{path}.json")

    def add(self, field: str, *items: Any) -> None:
        """Extend a tuple with the items that it lacks."""
        self.note(**{field: tuple(dict.fromkeys((*getattr(self.survey, field), *items)))})

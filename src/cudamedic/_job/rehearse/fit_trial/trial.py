"""Makes this process one of `fit`'s trials."""

from collections.abc import Callable

from ...._core.facts.trials import TrialSettings
from ...._core.import_hooks import when_imported
from ...probe.loops.hooks import Hooks
from ..run_script import Entry
from .definitions import Definitions
from .survey_file import Surveyor


def begin(settings: TrialSettings, facts_folder: str, entry: Entry, hooks: Hooks, stop: Callable[[], None]) -> None:
    """Call it before any of the user's code is compiled."""
    surveyor = Surveyor(facts_folder)
    definitions = Definitions(settings, surveyor)
    entry.edit_tree, hooks.varied = definitions.edit, definitions.varied
    when_imported("argparse", definitions.watch_parsers)
    hooks.meter.is_hurried = settings.is_hurried

    def change_torch(_torch: object) -> None:
        from ...virtual_gpu.driver import Driver
        from . import batches, fast_data, model_survey, remedies

        batches.Batches(settings, surveyor, hooks.meter, stop).install()
        if settings.is_unlimited:
            Driver().lift_capacity()
        if settings.is_hurried:
            fast_data.install()
        if settings.surveys_models:
            model_survey.Anatomy(surveyor).install()
        if settings.treatment:
            remedies.install(settings.treatment)

    when_imported("torch", change_torch)

"""Rehearses one job many times, with changes. Where it can, it forks each trial from one process that has imported
the job's libraries. Either way a trial starts with no facts, no GPU memory and none of another trial's files.
"""

import contextlib
import dataclasses
import json
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._core.facts.run import Run
from ..._core.facts.trials import SURVEYS, TRIAL_VARIABLE, JobSurvey, TrialSettings
from ..._guard import session
from . import gather, scratch
from .forking import ForkServer
from .job_setup import JobSetup, Options, start
from .supervisor import catching_stop_signals, supervise
from .target import Target

Substitutes = Mapping[str, bytes] | None  # what the job reads in the place of some files, by their paths


class TrialRunner:
    def __init__(self, interruptions: list[float], substitutes: Substitutes = None) -> None:
        self._substitutes = substitutes  # for the trials that bring none of their own
        self._interruptions = interruptions
        self._shared: tuple[Options, JobSetup, ForkServer] | None = None

    @contextlib.contextmanager
    def sharing_imports(self, target: Target, options: Options) -> Iterator[None]:
        with scratch.scratch_folder() as folder:
            setup = _setup(folder, options)
            with contextlib.closing(ForkServer(setup, target)) as server:
                supervise(server, options.seconds_allowed, self._interruptions)
                if server.is_alive:
                    setup.guard.save()
                    self._shared = options, setup, server
                yield
            setup.guard.finish()

    def run(
        self,
        target: Target,
        options: Options,
        settings: TrialSettings,
        *,
        is_silent: bool,
        substitutes: Substitutes = None,
    ) -> tuple[Run, tuple[JobSurvey, ...]]:
        """Raises KeyboardInterrupt if the user has asked to stop."""
        self._heed_user()
        trial = target, options, settings, is_silent, substitutes or self._substitutes
        result = self._fork(*trial) or self._start(*trial)
        self._heed_user()
        return result

    def _heed_user(self) -> None:
        if self._interruptions:
            raise KeyboardInterrupt

    def _fork(
        self, target: Target, options: Options, settings: TrialSettings, is_silent: bool, substitutes: Substitutes
    ) -> tuple[Run, tuple[JobSurvey, ...]] | None:
        if self._shared is None or self._shared[0] != options or not self._shared[2].is_alive:
            return None
        _, setup, server = self._shared
        gather.forget(setup.facts)
        if substitutes:
            setup.guard.substitute(substitutes)
        ending = server.run(target, settings, options.seconds_allowed, self._interruptions, is_silent=is_silent)
        result = setup.gather(ending, setup.guard.rewind()), gather.read_surveys(setup.facts)
        return result if server.is_alive else None

    def _start(
        self, target: Target, options: Options, settings: TrialSettings, is_silent: bool, substitutes: Substitutes
    ) -> tuple[Run, tuple[JobSurvey, ...]]:
        output = subprocess.DEVNULL if is_silent else None
        with scratch.scratch_folder() as folder:
            setup = _setup(folder, options)
            if substitutes:
                setup.guard.substitute(substitutes)
            variables = {TRIAL_VARIABLE: json.dumps(dataclasses.asdict(settings))}
            job = setup.job(target, (subprocess.DEVNULL, output, output), trial_variables=variables)
            ending = supervise(start(job), options.seconds_allowed, self._interruptions)
            return setup.finish(ending), gather.read_surveys(setup.facts)


def _setup(folder: Path, options: Options) -> JobSetup:
    setup = JobSetup(folder, options)
    (setup.facts / SURVEYS).mkdir()
    return setup


@contextlib.contextmanager
def trial_runner(target: Target, usual_options: Options, substitutes: Substitutes = None) -> Iterator[TrialRunner]:
    """Only trials with the usual options can share imports."""
    with catching_stop_signals() as interruptions:
        runner = TrialRunner(interruptions, substitutes)
        can_fork = target.is_python_program and session.is_built()
        with runner.sharing_imports(target, usual_options) if can_fork else contextlib.nullcontext():
            yield runner

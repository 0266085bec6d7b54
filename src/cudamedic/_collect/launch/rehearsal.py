"""Runs one rehearsal, from an empty scratch folder to the facts."""

import contextlib
import dataclasses
import math
import os
import subprocess
from collections.abc import Callable
from typing import Protocol

from ..._core.facts import Process
from ..._core.facts.context import CONFIG_SUFFIXES, ConfigNumber
from ..._core.facts.run import Run
from ..._core.facts.trials import TrialSettings
from . import gather, scratch
from .extremes import with_extreme
from .job_setup import JobSetup, Options, start
from .reaper import Streams
from .supervisor import Relay, catching_stop_signals, supervise
from .target import Target
from .trials import TrialRunner


class Display(Relay, Protocol):
    """A terminal on which progress is shown between the job's lines."""

    streams: Streams

    def is_due(self) -> bool: ...
    def show(self, process: Process | None, *, is_measuring: bool) -> None: ...


def rehearse(
    target: Target, options: Options, display: Display | None = None, on_start: Callable[[], object] = lambda: None
) -> Run:
    """`on_start` is for brief work that can be done while the job starts."""
    with catching_stop_signals() as interruptions:
        run = _run_once(target, options, display, interruptions, on_start, only_measures=False)
        run = _with_extreme(run, target, options, interruptions)
        starved = run.starved_process
        fact = starved.fatal_out_of_memory if starved else None
        if starved is None or fact is None or starved.died_of_memory or run.ending.was_stopped:
            return run
        # The error was raised, so the process could not go on to see how much it needs.
        time_left = max(options.seconds_allowed - run.ending.seconds, 1)
        quick = dataclasses.replace(options, exact_values=False, full=False, keep_writes=False, time_limit=time_left)
        quick = dataclasses.replace(quick, wanted_bytes=fact.wanted_bytes)
        second = _run_once(target, quick, display, interruptions, only_measures=True)
    gpu = starved.visible_gpus[fact.cuda_index]
    counterpart = next((process for process in second.processes if any(use.gpu == gpu for use in process.needs)), None)
    if counterpart is None:
        return run
    measured = dataclasses.replace(
        starved,
        needs=counterpart.needs,
        needs_are_complete=counterpart.needs_are_complete,
        needs_cover_step=counterpart.needs_cover_step,
    )
    return dataclasses.replace(run, processes=tuple(measured if p is starved else p for p in run.processes))


def _with_extreme(run: Run, target: Target, options: Options, interruptions: list[float]) -> Run:
    with contextlib.suppress(KeyboardInterrupt):
        return with_extreme(run, TrialRunner(interruptions), target, options, TrialSettings())
    return dataclasses.replace(run, ending=dataclasses.replace(run.ending, was_interrupted=True))


def _run_once(
    target: Target,
    options: Options,
    display: Display | None,
    interruptions: list[float],
    on_start: Callable[[], object] = lambda: None,
    *,
    only_measures: bool,
) -> Run:
    with scratch.scratch_folder() as folder:
        setup = JobSetup(folder, options)

        def tick() -> None:
            if display and display.is_due():
                busiest = next(iter(gather.read_processes(setup.facts)), None)
                display.show(busiest, is_measuring=only_measures or bool(busiest and busiest.died_of_memory))

        silent = (subprocess.DEVNULL,) * 3
        streams = silent if only_measures else display.streams if display else (None, None, None)
        job = start(setup.job(target, streams, only_measures=only_measures))
        on_start()
        run = setup.finish(supervise(job, options.seconds_allowed, interruptions, display, tick))
        run = dataclasses.replace(run, config_keys=_config_keys(target))
        return _with_suspects_tried(run, target, options, interruptions)


def _config_keys(target: Target) -> tuple[ConfigNumber, ...]:
    """Of the files that stand in the command, alone or as in `cfg=train.yaml`."""
    names = (word.rpartition("=")[2] for word in target.command)
    files = [os.path.abspath(name) for name in names if name.lower().endswith(CONFIG_SUFFIXES) and os.path.isfile(name)]
    if not files:
        return ()
    from ..config_keys import keys_in  # PyYAML is slow to import

    return tuple(keys_in(files))


def _with_suspects_tried(run: Run, target: Target, options: Options, interruptions: list[float]) -> Run:
    """In a rehearsal of their own, since a batch that a real run may never meet must not end the first."""
    suspects = tuple(dict.fromkeys(suspect for process in run.processes for suspect in process.suspects))
    if not suspects or run.ending.exit_code or run.ending.was_stopped or run.assertion:
        return run
    time_left = max(options.seconds_allowed - run.ending.seconds, 1)
    limit = None if time_left == math.inf else time_left
    options = dataclasses.replace(options, suspects=suspects, keep_writes=False, keeps_snapshot=False, time_limit=limit)
    with scratch.scratch_folder() as folder:
        setup = JobSetup(folder, options)
        job = start(setup.job(target, (subprocess.DEVNULL,) * 3))
        return dataclasses.replace(run, second=setup.finish(supervise(job, time_left, interruptions)))

"""Runs `torch_check_child.py` with a time limit, and gives its facts. Whatever torch does, this survives."""

import contextlib
import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._core.errors import MisuseError
from ..._core.facts.machine import Device, Gpu, Interpreter, Mask, Step, Torch, TorchCheck
from ..._core.facts.machine_survey import ALLOCATOR_VARIABLES, COMPANIONS, first_failure, is_too_full_to_try
from ..._core.hardware.releases import Version, parse_version
from ..launch.scratch import scratch_folder
from ..system import family_of, kill, read_text
from .packages import read_packages

_START_SECONDS = 30
_POLL_SECONDS = 0.05
_MAX_MESSAGE_CHARACTERS = 2000

Event = dict[str, Any]


def try_torch(
    python: str, variables: Mapping[str, str], gpus: Sequence[Gpu], mask: Mask, step_seconds: float
) -> tuple[Interpreter, TorchCheck]:
    full = [gpu for gpu in gpus if is_too_full_to_try(gpu)]
    plan = {
        "uuids": [gpu.uuid for gpu in gpus if gpu.uuid],
        "full_uuids": [gpu.uuid for gpu in full],
        "full_indices": [place for place, index in enumerate(mask.nvml_indices or ()) if gpus[index] in full],
        "companions": COMPANIONS,
    }
    events = _run(python, variables, plan, step_seconds)
    if "python" not in events[0]:
        raise MisuseError(f"{python} did not start as Python 3.6 or later: {events[-1]['message'][-200:]}")
    trial = _trial(events)
    failure = first_failure(trial)
    # Each torch accepts other settings, and a bad one can abort the import, so the surest check is to go without them.
    if failure and failure.outcome != "hung" and any(map(variables.get, ALLOCATOR_VARIABLES)):
        plain = {name: value for name, value in variables.items() if name not in ALLOCATOR_VARIABLES}
        second = _trial(_run(python, plain, plan, step_seconds))
        if _gist(first_failure(second)) != _gist(failure):
            trial = dataclasses.replace(second, allocator_failure=failure)
    return _interpreter(python, events[0]), trial


def _gist(step: Step | None) -> tuple[object, ...]:
    """Enough to tell two failures apart, without the addresses and figures that differ from run to run."""
    return (step.name, step.cuda_index, step.outcome, step.message.partition(":")[0]) if step else ()


def _run(python: str, variables: Mapping[str, str], plan: Event, step_seconds: float) -> list[Event]:
    """The child's events, and then one that says how it ended, which counts if a step was under way."""
    with scratch_folder() as folder:
        told, printed = folder / "events", folder / "output"
        told.touch()
        command = [python, "-B", str(Path(__file__).with_name("torch_check_child.py")), str(told), json.dumps(plan)]
        with printed.open("wb") as output:
            try:
                child = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            except OSError as error:
                raise MisuseError(f"cannot run {python}: {error.strerror}") from None
        try:
            exit_code = _wait(child, told, step_seconds)
        finally:
            if child.poll() is None:
                kill(family_of(child.pid))  # since `python` may be a wrapper
                with contextlib.suppress(
                    subprocess.TimeoutExpired
                ):  # one that is stuck in the driver is not waited for
                    child.wait(2)
        events = [json.loads(line) for line in read_text(told).split("\n")[:-1]]
        if exit_code is None:
            return [*events, {"ended": "hung", "message": f"no answer in {step_seconds:g} seconds"}]
        return [*events, {"ended": "crashed", "message": f"{_ending(exit_code)}{_last_words(printed)}"}]


def _wait(child: "subprocess.Popen[bytes]", told: Path, step_seconds: float) -> int | None:
    """The limit starts anew with each step, so that a machine with many GPUs is not taken for a hung one."""
    size_bytes, deadline = 0, time.monotonic() + max(step_seconds, _START_SECONDS)
    while child.poll() is None:
        if (now_bytes := told.stat().st_size) != size_bytes:
            size_bytes, deadline = now_bytes, time.monotonic() + step_seconds
        elif time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    return child.returncode


def _ending(exit_code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"killed by {signal.Signals(-exit_code).name}"
    return f"exit code {exit_code if exit_code < 256 else hex(exit_code)}"


def _last_words(printed: Path) -> str:
    with printed.open("rb") as file:
        file.seek(max(0, printed.stat().st_size - 64 * _MAX_MESSAGE_CHARACTERS))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    # A C++ abort prints its reason first, and then its frames.
    reasons = [line for line in lines if line and not line.startswith(("frame #", "Exception raised from"))]
    return f", after printing: {' '.join(reasons[-2:])}" if reasons else ""


def _interpreter(python: str, event: Event) -> Interpreter:
    quote = (lambda word: subprocess.list2cmdline([word])) if sys.platform == "win32" else shlex.quote
    pip = f"{quote(python)} -m pip"
    if not event["has_pip"] and "\nuv = " in read_text(Path(event["prefix"], "pyvenv.cfg")):
        pip = "uv pip" if os.name == "nt" else f"UV_PYTHON={quote(python)} uv pip"
    return Interpreter(python, event["python"], pip, event["has_torch"], read_packages(event["search_path"]))


def _trial(events: Sequence[Event]) -> TorchCheck:
    steps: list[Step] = []
    begun: Event | None = None
    known: Event = {}
    for event in events:
        known |= event
        if "begun" in event:
            begun = event
        elif "skipped" in event:
            steps.append(Step("kernel", event["skipped"], "skipped", "the card is nearly full"))
        elif "ended" in event and begun:
            message = " ".join(event["message"].split())[:_MAX_MESSAGE_CHARACTERS]
            steps.append(Step(begun["begun"], begun["cuda_index"], event["ended"], message))
            begun = None
    torch = None
    if "torch" in known:
        cuda, cudnn = parse_version(known["cuda"]), _cudnn_version(known.get("cudnn"))
        torch = Torch(known["torch"], known["folder"], cuda, known["rocm"], tuple(known["architectures"]), cudnn)
    devices = (Device(**{**card, "capability": tuple(card["capability"])}) for card in known.get("devices", ()))
    return TorchCheck(torch, tuple(devices), tuple(steps), tuple(known.get("libraries", ())))


def _cudnn_version(number: int | None) -> Version | None:
    """8902 is 8.9.2, and 92400 is 9.24.0."""
    if not number:
        return None
    major, rest = divmod(number, 10_000 if number >= 10_000 else 1000)
    return major, *divmod(rest, 100)

"""Runs a notebook's shell commands. A rehearsal leaves out those that install packages or end processes.

They are known by their text, so one inside a script that the command starts is not seen. The guard holds its writes.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from types import FrameType

from ..._core.facts.limits import LimitKind

_START = (
    r"(?:^|(?<=[;&|(`])|(?<=\bthen )|(?<=\belse )|(?<=\bdo )|(?<=\{ ))[ \t]*"
    r"(?:(?:sudo|time|env|nohup|xargs|timeout \w+|\w+=(?:\"[^\"\n]*\"|'[^'\n]*'|[^\s;&|'\"]*))[ \t]+(?:-\S+[ \t]+)*)*"
    r"(?:[^\s;&|]*/)?"
)
_REST = r"""(?:(?![ \t]+#)(?:\\\n|"[^"]*"|'[^']*'|\$\([^()]*\)|`[^`]*`|[<>]&|&>|[^\n;&|)`]))*"""
_OPTIONS = r"(?:[ \t]+-\S+)*[ \t]+"
_MANAGERS = r"pip[\d.]*|pipx|uv|uv pip|poetry|conda|conda env|mamba|micromamba|apt|apt-get|yum|dnf|brew|npm|mim"
_PYTHON = rf"(?:[\"']?[^\s;&|]*python[\d.]*[\"']?|\{{sys.executable\}}){_OPTIONS}"
_INSTALL = re.compile(
    rf"{_START}(?:(?:{_PYTHON})?(?:{_MANAGERS}){_OPTIONS}(?:install|uninstall|add|remove|purge|sync|create|update|upgrade)"
    rf"|{_PYTHON}setup\.py{_OPTIONS}(?:install|develop)|dpkg -i|add-apt-repository)\b{_REST}",
    re.MULTILINE,
)
# `!kill -9 -1` is a common way to reset Colab. Here it would end every process of the user's.
_KILL = re.compile(
    rf"{_START}(?:kill|pkill|killall|reboot|shutdown|poweroff|scancel|fuser(?=[^\n;&|]* -\w*k))(?![\w./=-]){_REST}",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\{\{|\}\}|\$\$|\{([^{}]+)\}|\$([A-Za-z_][\w.]*)(?=[^']*(?:'[^']*'[^']*)*$)")


class ShellOutput(list[str]):
    """What `lines = !command` gives, with the short forms that IPython has."""

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)


def expand(text: str, frame: FrameType) -> str:
    """Fills in `$name` and `{expression}`. As in IPython, if any of them fails then all are left to the shell."""

    def value(found: re.Match[str]) -> str:
        expression = found[1] or found[2]
        if not expression:
            return found[0][0]
        return eval(f'f"""{{{expression}}}"""', {**frame.f_globals, **frame.f_locals})

    try:
        return _VARIABLE.sub(value, text)
    except Exception:
        return text


def without_changes(script: str, on_skip: Callable[[LimitKind, str], None]) -> str:
    """The script with `true` in the place of each command that a rehearsal must not run."""
    for kind, pattern in ((LimitKind.INSTALL, _INSTALL), (LimitKind.KILL, _KILL)):
        for command in pattern.findall(script):
            on_skip(kind, " ".join(command.replace("\\\n", " ").split()).replace(f"{sys.executable} -m ", ""))
        script = pattern.sub(" true ", script)
    return script


def run(command: str, *, stdin: str | None = None, captures: bool = False) -> tuple[int, ShellOutput]:
    """The exit code, and the lines of both streams if it `captures` them."""
    is_redirected = sys.stdout is not sys.__stdout__  # by `%%capture`
    sys.stdout.flush()
    sys.stderr.flush()
    done = subprocess.run(
        command,
        shell=True,
        executable=shutil.which("bash", path=os.defpath),
        input=stdin,
        stdout=subprocess.PIPE if captures or is_redirected else None,
        stderr=subprocess.STDOUT if captures or is_redirected else None,
        errors="replace",
    )
    if is_redirected and not captures:
        sys.stdout.write(done.stdout)
    return done.returncode, ShellOutput((done.stdout or "").splitlines())

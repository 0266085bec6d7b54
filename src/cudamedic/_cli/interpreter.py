"""Tells the user which Python was chosen for them."""

import click

from .._collect.launch.interpreter import make_choice
from .._render.terminal import printable

PYTHON_DEFAULT = "Default: cudamedic's own if it has torch, or else the active environment's."


def announced_python(python: str | None) -> str:
    """The interpreter for `--python`'s value. A line on stderr names it, if it had to be looked for."""
    choice = make_choice(python)
    if choice.source:
        line = f"cudamedic: using {choice.python} ({choice.source}); --python names another"
        click.echo(printable(line), err=True)
    return choice.python

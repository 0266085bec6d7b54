"""The `cudamedic` command, and the one place where an error becomes a line and an exit code."""

import importlib
import os
import sys
from typing import NoReturn

import click

from .._core.errors import CannotRunError, ExitCode, MisuseError
from .._core.version import __version__
from .._render.terminal import printable
from . import streams

_COMMANDS = ["rehearse", "fit", "fix", "emulate", "watch", "explain", "env", "gpus", "causes"]


class _Commands(click.Group):
    """Loads only the command that is asked for. Each is the function of its name, in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(importlib.import_module(f".{cmd_name}", __package__), cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cudamedic", message="%(prog)s %(version)s")
def cli() -> None:
    """Find why a PyTorch job fails on CUDA, and what fixes it, on a machine with no GPU.

    \b
    Start with:
      cudamedic rehearse --gpu t4 train.py
    """


def main() -> NoReturn:
    streams.make_safe()
    try:
        sys.exit(cli.main(sys.argv[1:] or ["--help"], prog_name="cudamedic", standalone_mode=False) or ExitCode.OK)
    except click.ClickException as error:
        _leave(error.format_message(), ExitCode.MISUSE)
    except MisuseError as error:
        _leave(str(error), ExitCode.MISUSE)
    except CannotRunError as error:
        _leave(str(error), ExitCode.INCONCLUSIVE)
    except (click.Abort, KeyboardInterrupt):
        _leave("interrupted", ExitCode.INCONCLUSIVE)
    except Exception as error:
        if os.environ.get("CUDAMEDIC_DEBUG"):
            raise
        _leave(f"internal error: {error!r} (CUDAMEDIC_DEBUG=1 shows where)", ExitCode.INCONCLUSIVE)


def _leave(message: str, code: ExitCode) -> NoReturn:
    click.echo(f"cudamedic: {printable(message)}", err=True)
    sys.exit(code)

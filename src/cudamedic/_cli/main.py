"""The `cudamedic` command, and the one place where an error becomes a line and an exit code."""

import atexit
import gc
import importlib
import io
import os
import sys
from typing import Any, NoReturn

import click

from .._core.errors import CannotRunError, ExitCode, MisuseError
from .._core.version import __version__

_COMMANDS = ["rehearse", "fit", "fix", "plan", "emulate", "watch", "explain", "env", "gpus", "causes"]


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
    _make_streams_safe()
    atexit.register(gc.freeze)  # or Python would end by looking through all that was imported for garbage
    if "_CUDAMEDIC_COMPLETE" in os.environ:
        from . import completion

        completion.register()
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
    from .._render.terminal import printable  # too slow to import for each press of Tab

    click.echo(f"cudamedic: {printable(message)}", err=True)
    sys.exit(code)


class _Forgiving(io.FileIO):
    """Drops what nobody reads any longer. A full disk is forgiven only where there is no other place to say so."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if isinstance(error, BrokenPipeError) or self.fileno() == 2:
                return len(data)
            raise


def _make_streams_safe() -> None:
    """So that one that is closed or broken neither changes the exit code nor loses the report's files."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # the next file to be opened would take its number, and the job's output
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            buffer = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True))

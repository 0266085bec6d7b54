"""The exit codes, and the error that stands for bad input."""

import enum


class ExitCode(enum.IntEnum):
    OK = 0
    FOUND = 1
    MISUSE = 2
    INCONCLUSIVE = 3


class MisuseError(Exception):
    """Bad input. The command prints the message as one line and exits with `ExitCode.MISUSE`."""


class CannotRunError(Exception):
    """The input is fine but this machine cannot do the work. One line, and `ExitCode.INCONCLUSIVE`."""

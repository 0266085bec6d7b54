"""Runs the command as on another system, less what that lacks: `elsewhere.py PLATFORM ARGS...`. Linux is beneath."""

import os
import signal
import sys

# These choose their own code by the platform, and must choose Linux's.
import asyncio  # isort: skip  # noqa: F401
import ctypes  # isort: skip  # noqa: F401
import subprocess  # isort: skip  # noqa: F401
import tempfile  # isort: skip  # noqa: F401
import click, psutil, pynvml, rich.console  # isort: skip  # noqa: E401, F401


def hide_posix():
    sys.modules.update(dict.fromkeys(["fcntl", "pty", "termios", "tty", "resource", "pwd", "grp"]))
    for name in ("fork", "register_at_fork", "getuid", "geteuid", "getpgrp", "killpg", "setsid"):
        delattr(os, name)
    del signal.SIGHUP, signal.SIGUSR1


if __name__ == "__main__":
    sys.platform = sys.argv.pop(1)
    if sys.platform == "win32":
        hide_posix()
    from cudamedic._cli.main import main

    main()

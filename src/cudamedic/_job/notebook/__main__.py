"""Runs a notebook for real. In a rehearsal the probe starts the runner itself, with its own compiler."""

from .running import Runner

Runner().run_main()

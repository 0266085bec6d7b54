"""Keeps a rehearsal from harming anything. `session` is the launcher's side and `job` is the job's."""

BLAME = "cudamedic_refusal"  # a hook sets this attribute on an exception that is the guard's doing
RELAYS_ERRORS = True  # see _core/patching.py

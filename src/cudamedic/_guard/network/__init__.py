"""Keeps all but reads from leaving the job.

Every connection is refused unless the launcher's `gatekeeper` admits it, or a hook in the job vouches for it because it
knows the request to be a read. So a client that nobody has heard of cannot write; it can only fail to read.
"""

GATE_VARIABLE = "CUDAMEDIC_GUARD_GATE"  # where the gatekeeper listens: `@name` on Linux, and elsewhere a port

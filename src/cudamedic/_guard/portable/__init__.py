"""Holds back a job's writes in Python, where the guard's library is missing. It is a best effort.

Blind spot: what another program writes, and what a C extension writes to a path that `hooks` does not know of.
"""

FOLDER_VARIABLE = "CUDAMEDIC_PYTHON_OVERLAY"

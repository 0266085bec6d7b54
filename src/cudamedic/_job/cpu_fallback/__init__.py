"""Sends a job's CUDA calls to the CPU, where there is no virtual GPU. It runs in the job, and needs no C library.

A tensor that the job puts on a GPU stays a CPU tensor. Its storage is labelled, and Python code that asks is told the
label. torch's C++ is never told, so it makes none of CUDA's checks on placement, and no allocator is there to measure.
"""

RELAYS_ERRORS = True  # see _core/patching.py

"""The virtual GPU: a driver whose kernels do nothing, and an executor that computes their values on the CPU.

It knows nothing of diagnosis. `cards` and `machine` serve the launcher and import no torch; the rest runs in the job.
"""

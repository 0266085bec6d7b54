"""Collectives between the processes of a job.

torch's own NCCL backend runs first, for its checks and allocations, against a driver that moves nothing. Then the ranks
compare what they have called, and only if they agree do they exchange values, through gloo on the loopback interface.

Blind spot: `Work.is_completed` waits for a receive, so a job that polls one before it sends is taken to deadlock.
"""

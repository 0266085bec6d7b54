"""Makes a rehearsal a reference run: one that lets the job past its faults, and so shows what it computes as written.

Each fault is reconciled where it strikes, and only in a way that has one meaning. Any other still ends the job.
"""

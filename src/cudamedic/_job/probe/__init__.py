"""Records facts in the job's processes, for a rehearsal and for `watch`."""

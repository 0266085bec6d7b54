"""Examines this machine. It changes nothing, and imports torch only in a child process.

`report.check_machine` gathers every fact, applies each cause's `on_machine` rule and returns the report.
`nvml.read_driver` and `mask.read_mask` are the quick part, which starts no process.
"""

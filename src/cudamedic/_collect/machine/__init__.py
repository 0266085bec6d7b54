"""Examines this machine. It changes nothing, and imports torch only in a child process.

`survey.survey_machine` gathers every fact. `nvml.read_driver` and `mask.read_mask` are the part that starts no process.
"""

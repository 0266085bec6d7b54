"""The job's side of `fit`: forks each trial, changes a setting or applies a remedy in it, and takes a survey."""

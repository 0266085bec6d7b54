"""Records how a job fails, and what was at hand."""

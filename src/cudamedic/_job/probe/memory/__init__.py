"""Says what a job's GPU memory holds: each block's purpose, the peak's parts, and what grows from round to round."""

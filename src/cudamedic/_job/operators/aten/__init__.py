"""Each module here registers a family of torch's own operators: see `registry`, which finds them all."""

"""Follows modules, tensors and graphs, so that a failure can be traced to its origin."""

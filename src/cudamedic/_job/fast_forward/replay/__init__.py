"""Leaves out the calls of a model, and the steps of an optimizer, that are known to do nothing new."""

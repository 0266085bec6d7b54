"""Moves all the counters of a loop on together, to the next iteration in which one of them would matter."""

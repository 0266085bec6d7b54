from ..cause import Cause

CAUSE = Cause(
    "backward-twice",
    "Backward meets a graph that was already freed.",
    what_happens="`backward` raises `Trying to backward through the graph a second time`, usually in the second step.",
    why="A backward pass frees what its graph saved. A tensor from that graph was used again: a recurrent state "
    "carried between batches, a running loss, or something computed once before the loop.",
    how_to_confirm="Look for a tensor that has a `grad_fn` and outlives its step.",
    how_to_fix="Call `.detach()` on what is carried over, or compute it anew in each step. For two losses of one "
    "forward pass, add them and call `backward` once. The message's own `retain_graph=True` usually leads to "
    "running out of memory.",
)

from ..cause import Cause

CAUSE = Cause(
    "index-out-of-range",
    "An embedding, gather, scatter or indexing goes past the end.",
    what_happens="A kernel asserts `srcIndex < srcSelectDimSize` or `index out of bounds`, and Python hears of it "
    "at a later call, often as a cuBLAS failure. The process cannot use the GPU again, so a notebook's kernel must "
    "be restarted.",
    why="An index is not below the size of what it indexes: a category that training never saw, a token past the "
    "vocabulary, or a sequence longer than the position table.",
    how_to_confirm="Compare each column's largest value, in every split, with its embedding's rows. On the CPU the "
    "same code raises `IndexError`.",
    how_to_fix="Size the table from all the data, map unseen categories to one reserved index, or truncate the "
    "sequence. Changing the batch size does nothing, and clamping indices silently merges categories.",
    sources=("https://github.com/huggingface/transformers/issues/3902",),
)

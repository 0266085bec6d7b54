from ..cause import Cause

CAUSE = Cause(
    "cuda-to-numpy",
    "A GPU tensor is converted to NumPy, openly or not.",
    what_happens="A line raises `can't convert cuda:0 device type tensor to numpy`, though it may not mention NumPy.",
    why="NumPy can read only host memory. scikit-learn, matplotlib, pandas and `np.mean` of a list all convert "
    "their arguments, so code that worked on the CPU fails on a GPU.",
    how_to_confirm="Find the last line of your own in the traceback, and print `.device` of the tensors that it "
    "passes.",
    how_to_fix="Write `tensor.detach().cpu().numpy()`, or `.item()` for a single number. For a list, convert each "
    "tensor as it is appended.",
)

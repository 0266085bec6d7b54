from ..cause import Cause

CAUSE = Cause(
    "label-out-of-range",
    "A class target is negative or past the number of outputs.",
    what_happens="A kernel asserts `t >= 0 && t < n_classes`, and Python hears of it at some later call, as "
    "`device-side assert triggered` or as a cuDNN or cuBLAS failure.",
    why="A classification loss over C scores takes labels from 0 to C - 1. Labels that start at 1, a marker such as "
    "-1 or 255, or a last layer left from another dataset break that. It is no lack of memory, and a smaller batch "
    "does not help.",
    how_to_confirm="Compare the smallest and largest label of the whole dataset with the last layer's width. On the "
    "CPU the same code raises `Target N is out of bounds`.",
    how_to_fix="Give the last layer one output for each class, or renumber the labels from 0. Pass a 'no label' "
    "marker such as 255 as `ignore_index`. Do not clamp labels: that trains on wrong answers.",
)

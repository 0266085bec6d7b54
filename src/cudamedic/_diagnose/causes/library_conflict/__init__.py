from ..cause import Cause

CAUSE = Cause(
    "library-conflict",
    "A wrong copy of a CUDA library is found first.",
    what_happens="`import torch` fails with `undefined symbol`, such as `__nvJitLinkAddData_12_1`, or CUDA reports "
    "that its driver is a stub.",
    why="The loader found another copy of a CUDA library before the wheel's own, usually a system toolkit's on "
    "`LD_LIBRARY_PATH`, and that copy lacks something. The library that the message names is the victim; the symbol "
    "names the intruder.",
    how_to_confirm="Run `ldd` on the library in the message, and look for paths outside the environment. Or import "
    "torch under `env -u LD_LIBRARY_PATH`.",
    how_to_fix="Take the one offending folder off `LD_LIBRARY_PATH`; wheels need no toolkit there. Clearing the "
    "whole variable can hide the driver. If no other copy exists, reinstall torch with its dependencies.",
    sources=("https://github.com/infiniflow/ragflow/issues/4466",),
)

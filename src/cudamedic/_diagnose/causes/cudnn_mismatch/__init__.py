from ..cause import Cause

CAUSE = Cause(
    "cudnn-mismatch",
    "The cuDNN that is loaded does not match torch.",
    what_happens="The first convolution or recurrent layer fails with `cuDNN version incompatibility`, "
    "`CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH`, or an undefined symbol in `libcudnn_cnn_train.so.8`.",
    why="torch brings its own cuDNN, which is several files that are loaded when first needed. A system cuDNN, or "
    "another framework's, can supply some of them. The wheels of torch 2.12 and 2.13 lack one file, so a system "
    "copy is loaded even with no variable set.",
    how_to_confirm="After a convolution, `/proc/self/maps` shows cuDNN files from two folders; `cudamedic env` "
    "checks this. `torch.backends.cudnn.version()` can still look right.",
    how_to_fix="Take the other cuDNN's folder off `LD_LIBRARY_PATH`, or reinstall torch to restore its own. Turning "
    "cuDNN off hides the fault and slows the job.",
    sources=(
        "https://github.com/pytorch/pytorch/issues/119989",
        "https://github.com/pytorch/pytorch/issues/185512",
        "https://github.com/pytorch/pytorch/issues/188892",
    ),
)

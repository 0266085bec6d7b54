"""CUDA's autocast, for labelled tensors. The CPU's own has other rules, and would hide faults and cause others.

torch's dispatcher knows which operators CUDA casts, in any build. Its kernels cast only true CUDA tensors, so they are
replaced. The policies are those of ATen/autocast_mode.h.
"""

from typing import Any

import torch
from torch import Tensor

from .. import private_torch
from ..operators.intercept import (
    Arguments,
    Interceptor,
    Keywords,
    Operator,
    map_values,
    operators_with_kernels,
    tensors_in,
)

_KEY = torch._C.DispatchKey.AutocastCUDA
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")  # on a GPU they are cast further down, in cuDNN's operator
_NARROWED = {
    *("_convolution", "convolution", "conv1d", "conv2d", "conv3d", "conv_tbc"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "prelu", "scaled_dot_product_attention"),
    *("addmm", "addmv", "addr", "addbmm", "baddbmm", "bmm", "mm", "mv", "matmul", "einsum", "linear"),
    *("chain_matmul", "linalg_multi_dot", "linalg_vecdot", *_RECURRENT, *(f"{name}_cell" for name in _RECURRENT)),
}
_PROMOTED = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot"),
    *("grid_sampler", "index_put", "tensordot", "scatter_add"),
}
_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def install(interceptor: Interceptor) -> None:
    names = [name for name in operators_with_kernels("AutocastCUDA") if name.startswith("aten::")]
    names += [f"aten::{name}.{overload}" for name in _RECURRENT for overload in ("input", "data")]
    interceptor.replace(names, "AutocastCUDA", _cast_and_call)


def enter_thread() -> None:
    """A true CUDA tensor brings this key with it. It has no effect until the job switches autocast on."""
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, True)


def _cast_and_call(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)), private_torch.no_torch_function():
        inputs = tensors_in(args)
        if not any(tensor.is_cuda for tensor in inputs):
            return operator.overload(*args, **kwargs)
        if operator.name == "binary_cross_entropy":
            return operator.kernel.call_boxed(keys, *args, **kwargs)  # which refuses it
        is_narrow = operator.name in _NARROWED or (
            operator.name in _PROMOTED and not any(tensor.dtype == torch.float32 for tensor in inputs)
        )
        dtype = torch.get_autocast_dtype("cuda") if is_narrow else torch.float32

        def cast(value: Any) -> Any:
            return value.to(dtype) if isinstance(value, Tensor) and value.dtype in _CASTABLE else value

        return operator.overload(*map_values(cast, args), **{name: cast(value) for name, value in kwargs.items()})

"""The operators that are computed for sparse and nested tensors."""

from ..registry import register

_ANY_SPARSE = {"add", "mul", "mm", "addmm", "bmm", "sparse_mask"}
_NAMES = {
    "CUDA": {"_nested_from_padded", "_nested_tensor_from_mask"},
    "NestedTensorCUDA": {
        *("_transformer_encoder_layer_fwd", "_native_multi_head_attention"),
        *("to_padded_tensor", "native_layer_norm", "bmm"),
    },
    "SparseCUDA": {
        *_ANY_SPARSE,
        *("_coalesce", "mv", "hspmm", "index_select", "_sparse_sparse_matmul", "_sparse_sum_backward"),
        *("_sparse_softmax", "_sparse_softmax_backward_data", "_sparse_mask_projection"),
        *("_sparse_log_softmax", "_sparse_log_softmax_backward_data"),
    },
    "SparseCsrCUDA": {
        *_ANY_SPARSE,
        *("addmv", "baddbmm", "sparse_sampled_addmm", "triangular_solve", "_sparse_csr_sum", "_sparse_csr_prod"),
    },
}

for _name in set().union(*_NAMES.values()):
    register(f"aten::{_name}", layouts=tuple(key for key, names in _NAMES.items() if _name in names))

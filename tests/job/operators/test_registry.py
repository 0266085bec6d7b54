import pytest
import torch

from cudamedic._job.operators import registry


def test_an_entry_serves_every_overload_and_the_in_place_form():
    assert registry.entry("aten::scatter_.src") is registry.entry("aten::scatter.value")
    assert registry.entry("aten::scatter_.src").assertions is not None
    assert registry.entry("mine::scatter").assertions is None


def test_a_duplicate_raises():
    flops = registry.entry("aten::mm").flops
    with pytest.raises(ValueError, match="has its `flops` already"):
        registry.register("aten::mm", flops=len)
    assert registry.entry("aten::mm").flops is flops


def test_no_entry_is_misspelt():
    names = [
        name[6:] for name, entry in registry.entries().items() if name[:6] == "aten::" and entry != registry.Entry()
    ]
    assert len(names) > 100
    names.remove("cholesky")  # only earlier releases have it
    assert [
        name for name in names if not hasattr(torch.ops.aten, name) and not hasattr(torch.ops.aten, f"{name}_")
    ] == []

"""Seeded chains of random operators, on views of every layout and type, give what the CPU gives."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

STEPS = {
    "transpose": lambda x: x.mT,
    "stride": lambda x: x[::2],
    "offset": lambda x: x[:, 1:] if x.shape[1] > 1 else x,
    "broadcast": lambda x: x[:1].expand(3, -1) + 0,
    "add_in_place": lambda x: x.add_(2),
    "fill_column": lambda x: x.index_fill_(1, torch.tensor([0], device=x.device), 3),
    "assign_by_mask": lambda x: x.index_put_((x > 2,), torch.tensor(1, dtype=x.dtype, device=x.device)),
    "select_by_mask": lambda x: torch.cat([x[x > 1], x[0]])[None],
    "number_first": lambda x: 7 - x,
    "power": lambda x: 2 ** x.clamp(0, 3),
    "remainder": lambda x: x % 3,
    "where": lambda x: torch.where(x > 1, x, 1),
    "sort": lambda x: x.sort(1).values,
    "unique": lambda x: x.unique()[None],
    "sum": lambda x: x.sum(0, keepdim=True) % 5,
    "out": lambda x: torch.maximum(x, x.flip(0), out=x.new_empty(0)),
    "cat": lambda x: torch.cat([x, x], 1)[:, :9],
    "to_half": lambda x: x.half(),
    "to_double": lambda x: x.double(),
    "to_int": lambda x: x.int(),
    "compare": lambda x: (x > 2).long(),
    "round_trip": lambda x: x.to("cpu", copy=True).to(x.device),
}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 5), st.integers(1, 5), st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=8))
def test_any_chain_agrees_with_the_cpu(rows, columns, names):
    def run(device):
        x = base = (torch.arange(rows * columns, device=device).view(rows, columns) * 7 % 5).float()
        for name in names:
            x = STEPS[name](x)
        return x.cpu(), base.cpu()

    torch.testing.assert_close(run("cuda"), run("cpu"), atol=0, rtol=0)

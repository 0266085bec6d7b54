"""Sparse tensors, as embeddings and graph networks use them, give the CPU's values and gradients."""

import pytest
import torch
from torch import nn

OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
    "adam": lambda weights: torch.optim.SparseAdam(weights, 0.1),
    "adagrad": lambda weights: torch.optim.Adagrad(weights, 0.1),
}
PRODUCTS = {
    "sparse.mm": torch.sparse.mm,
    "matmul": torch.matmul,
    "transposed": lambda edges, x: torch.mm(edges.t(), x),
    "addmm": lambda edges, x: torch.sparse.addmm(x, edges, x, beta=0.5),
    "vector": lambda edges, x: edges.detach() @ x[:, 0],
    "two hops": lambda edges, x: torch.sparse.mm(torch.sparse.mm(edges.detach(), edges.detach()), x),
    "attention": lambda edges, x: torch.sparse.mm(torch.sparse.softmax(edges.to_sparse_coo(), 1), x),
    "degrees": lambda edges, x: torch.sparse.sum(edges.to_sparse_coo(), 1).to_dense()[:, None] * x,
    "self loops": lambda edges, x: (edges.detach() + edges.detach() * edges.detach()) @ x,
    "subgraph": lambda edges, x: edges.detach().to_sparse_coo().index_select(0, torch.arange(3, device=x.device)) @ x,
}


def agree(run):
    torch.testing.assert_close(run("cuda"), run("cpu"), check_device=False)


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_embedding_gradients(layer, name):
    def run(device):
        torch.manual_seed(0)
        table = layer(9, 3, sparse=True).to(device)
        optimizer = OPTIMIZERS[name](table.parameters())
        for batches in torch.randint(9, (3, 2, 4, 2)):
            optimizer.zero_grad()
            for rows in batches:
                table(rows.to(device)).square().sum().backward()
            optimizer.step()
        return table.weight

    agree(run)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("name", PRODUCTS)
def test_message_passing(layout, name):
    def run(device):
        torch.manual_seed(0)
        weights, x = (torch.rand(shape).to(device).requires_grad_() for shape in [(14,), (6, 4)])
        edges = torch.sparse_coo_tensor(torch.randint(6, (2, 14)).to(device), weights, (6, 6)).coalesce()
        y = PRODUCTS[name](edges.to_sparse(layout=layout), x)
        y.square().sum().backward()
        return y, x.grad, weights.grad

    agree(run)


def test_half_precision_fails_only_where_cuda_has_no_kernel():
    edges = torch.eye(4, device="cuda", dtype=torch.half)
    assert torch.equal(edges.to_sparse_csr() @ edges, edges)
    with pytest.raises(RuntimeError, match="not implemented for 'Half'"):
        torch.sparse.mm(edges.to_sparse(), edges)

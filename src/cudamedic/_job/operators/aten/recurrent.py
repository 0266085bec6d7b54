"""CPU kernels for cuDNN's recurrent layers and of the fused LSTM and GRU cells."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import host
from ..registry import register
from .dropout import Seed, generator, read_seed, scaled_mask

aten = torch.ops.aten
_CELLS = ("rnn_relu", "rnn_tanh", "lstm", "gru")  # in the order of cudnnRNNMode_t
_GATES = (1, 1, 4, 3)


@dataclass(frozen=True)
class _Stack:
    """The settings of one cuDNN call, in the order in which the operators take them."""

    mode: int
    hidden_size: int
    projection_size: int
    layers: int
    batch_first: bool
    dropout: float
    training: bool
    bidirectional: bool
    batch_sizes: list[int]

    def _shaped(self, weights: list[Tensor], directions: int) -> list[Tensor]:
        """Under autocast, each weight arrives as one column."""
        each = len(weights) // (self.layers * directions)
        gate_rows = _GATES[self.mode] * self.hidden_size
        shapes = [(gate_rows, -1)] * 2 + [(-1,)] * (2 if each >= 4 else 0) + [(self.projection_size, -1)]
        return [weight.reshape(shapes[index % each]) for index, weight in enumerate(weights)]

    def run(self, features: Tensor, weights: list[Tensor], states: list[Tensor], seed: int) -> list[Tensor]:
        """The output and the final states. Layer by layer, so that the masks between layers can be drawn again."""
        directions = 2 if self.bidirectional else 1
        weights = self._shaped(weights, directions)
        per_layer = len(weights) // self.layers
        has_biases = per_layer // directions >= 4
        cell = getattr(torch, _CELLS[self.mode])
        source = generator(seed)
        finals = []
        for layer in range(self.layers):
            if layer and self.training and self.dropout:
                features = features * scaled_mask(features, self.dropout, source)
            initial = [state[layer * directions : (layer + 1) * directions] for state in states]
            settings = (
                initial if len(initial) == 2 else initial[0],
                weights[layer * per_layer : (layer + 1) * per_layer],
                *(has_biases, 1, 0.0, torch.is_grad_enabled(), self.bidirectional),
            )
            if self.batch_sizes:
                features, *final = cell(features, torch.tensor(self.batch_sizes, device=host.CPU), *settings)
            else:
                features, *final = cell(features, *settings, self.batch_first)
            finals.append(final)
        return [features, *(torch.cat(parts) for parts in zip(*finals, strict=True))]


def _forward(
    features: Tensor, weights: list[Tensor], _stride: int, _flat: Any, hidden: Tensor, cell: Any, *rest: Any, seed: int
) -> tuple[Any, ...]:
    states = [hidden] if cell is None else [hidden, cell]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # once, that the CPU has no fast kernel for projections
        output, *finals = _Stack(*rest[:9]).run(features, weights, states, seed)
    return output, finals[0], None if cell is None else finals[1], Seed(seed)


def _backward(
    features: Tensor, weights: list[Tensor], _stride: int, _flat: Any, hidden: Tensor, cell: Any, *rest: Any
) -> tuple[Any, ...]:
    gradients, stack, reserve = rest[1:4], _Stack(*rest[4:13]), rest[14]
    states = [hidden] if cell is None else [hidden, cell]
    with host.with_autograd():
        leaves = [tensor.detach().clone().requires_grad_() for tensor in (features, *states, *weights)]
        split = 1 + len(states)
        outputs = stack.run(leaves[0], leaves[split:], leaves[1:split], read_seed(reserve))
        pairs = [pair for pair in zip(outputs, gradients, strict=False) if pair[1] is not None]
        given, of_given = zip(*pairs or [(outputs[0], torch.zeros_like(outputs[0]))], strict=True)
        found = torch.autograd.grad(given, leaves, of_given, materialize_grads=True)
    return found[0], found[1], None if cell is None else found[2], list(found[split:])


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor, from_hidden: Tensor, cell: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    write, forget, candidate, read = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    write, forget, candidate, read = write.sigmoid(), forget.sigmoid(), candidate.tanh(), read.sigmoid()
    new_cell = forget * cell + write * candidate
    return read * new_cell.tanh(), new_cell, torch.cat([write, forget, candidate, read], 1)


def _lstm_cell_backward(
    of_hidden: Tensor | None, of_cell: Tensor | None, cell: Tensor, new_cell: Tensor, gates: Tensor, _has_bias: bool
) -> tuple[Tensor, ...]:
    write, forget, candidate, read = gates.chunk(4, 1)
    of_hidden = torch.zeros_like(cell) if of_hidden is None else of_hidden
    squashed = new_cell.tanh()
    of_new_cell = _biased(aten.tanh_backward(of_hidden * read, squashed), of_cell)
    of_gates = torch.cat(
        [
            aten.sigmoid_backward(of_new_cell * candidate, write),
            aten.sigmoid_backward(of_new_cell * cell, forget),
            aten.tanh_backward(of_new_cell * write, candidate),
            aten.sigmoid_backward(of_hidden * squashed, read),
        ],
        1,
    )
    return of_gates, of_new_cell * forget, of_gates.sum(0)


def _gru_cell(
    from_input: Tensor, from_hidden: Tensor, hidden: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    input_reset, input_keep, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (input_reset + hidden_reset).sigmoid(), (input_keep + hidden_keep).sigmoid()
    candidate = (input_new + reset * hidden_new).tanh()
    return candidate + keep * (hidden - candidate), torch.cat([reset, keep, candidate, hidden, hidden_new], 1)


def _gru_cell_backward(gradient: Tensor, saved: Tensor, _has_bias: bool) -> tuple[Tensor, ...]:
    reset, keep, candidate, hidden, hidden_new = saved.chunk(5, 1)
    of_keep = aten.sigmoid_backward(gradient * (hidden - candidate), keep)
    of_candidate = aten.tanh_backward(gradient * (1 - keep), candidate)
    of_reset = aten.sigmoid_backward(of_candidate * hidden_new, reset)
    of_input = torch.cat([of_reset, of_keep, of_candidate], 1)
    of_hidden = torch.cat([of_reset, of_keep, of_candidate * reset], 1)
    return of_input, of_hidden, gradient * keep, of_input.sum(0), of_hidden.sum(0)


register("aten::_cudnn_rnn", cpu_kernel=_forward)
register("aten::_cudnn_rnn_backward", cpu_kernel=_backward)
register("aten::_cudnn_init_dropout_state", cpu_kernel=lambda *args, **kwargs: None)
register("aten::_thnn_fused_lstm_cell", cpu_kernel=_lstm_cell)
register("aten::_thnn_fused_lstm_cell_backward_impl", cpu_kernel=_lstm_cell_backward)
register("aten::_thnn_fused_gru_cell", cpu_kernel=_gru_cell)
register("aten::_thnn_fused_gru_cell_backward", cpu_kernel=_gru_cell_backward)

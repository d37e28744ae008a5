"""Recurrent layers as loops, one forward and one back. The products with all the steps' inputs are outside them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.functions import scan
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.values import Out, Value

_Symbols = list[Symbol]


class _Cell(NamedTuple):
    """A step, but for its product with the hidden state, which comes first among the states."""

    forward: Callable[[Symbol, Symbol, _Symbols], tuple[_Symbols, _Symbols]]
    """From the input's and the hidden state's shares of the gates, and the states: new states and what to save."""
    backward: Callable[[_Symbols, _Symbols, _Symbols], tuple[_Symbols, list[Symbol | None]]]
    """From the old states, the new states and what was saved, and the new states' gradients.

    Gives the gradients of the two shares, only once if they are equal, and those of the old states.
    """


def _lstm(from_input: Symbol, from_hidden: Symbol, states: _Symbols) -> tuple[_Symbols, _Symbols]:
    i, f, g, o = ops.split(from_input + from_hidden, 4, 1)
    i, f, g, o = ops.sigmoid(i), ops.sigmoid(f), ops.tanh(g), ops.sigmoid(o)
    cell = f * states[1] + i * g
    return [o * ops.tanh(cell), cell], [i, f, g, o]


def _lstm_back(old: _Symbols, kept: _Symbols, gradients: _Symbols) -> tuple[_Symbols, list[Symbol | None]]:
    (_, cell, i, f, g, o), (by_hidden, by_cell) = kept, gradients
    squashed = ops.tanh(cell)
    by_cell += op("TanhGrad", squashed, by_hidden * o)
    by_gates = [
        op("SigmoidGrad", i, by_cell * g),
        op("SigmoidGrad", f, by_cell * old[1]),
        op("TanhGrad", g, by_cell * i),
        op("SigmoidGrad", o, by_hidden * squashed),
    ]
    return [ops.concat(by_gates, 1)], [None, by_cell * f]


def _gru(from_input: Symbol, from_hidden: Symbol, states: _Symbols) -> tuple[_Symbols, _Symbols]:
    (input_r, input_z, input_n), (hidden_r, hidden_z, hidden_n) = (
        ops.split(x, 3, 1) for x in (from_input, from_hidden)
    )
    r, z = ops.sigmoid(input_r + hidden_r), ops.sigmoid(input_z + hidden_z)
    n = ops.tanh(input_n + r * hidden_n)
    return [n + z * (states[0] - n)], [r, z, n, hidden_n]


def _gru_back(old: _Symbols, kept: _Symbols, gradients: _Symbols) -> tuple[_Symbols, list[Symbol | None]]:
    (_, r, z, n, hidden_n), (by_hidden,) = kept, gradients
    by_n = op("TanhGrad", n, by_hidden * (1 - z))
    by_r, by_z = op("SigmoidGrad", r, by_n * hidden_n), op("SigmoidGrad", z, by_hidden * (old[0] - n))
    return [ops.concat([by_r, by_z, by_n], 1), ops.concat([by_r, by_z, by_n * r], 1)], [by_hidden * z]


_CELLS = {
    "lstm": _Cell(_lstm, _lstm_back),
    "gru": _Cell(_gru, _gru_back),
    "rnn_tanh": _Cell(
        lambda a, b, states: ([ops.tanh(a + b)], []),
        lambda old, kept, gradients: ([op("TanhGrad", kept[0], gradients[0])], [None]),
    ),
    "rnn_relu": _Cell(
        lambda a, b, states: ([ops.relu(a + b)], []),
        lambda old, kept, gradients: ([op("ReluGrad", gradients[0], kept[0])], [None]),
    ),
}


def _symbols(values: Sequence[Value]) -> _Symbols:
    return [each.get() for each in values]


@lowers("fl_client.recurrence")
def _forward(
    outs: Sequence[Out], kind: str, inputs: Value, weight: Value, bias: Value, first: Sequence[Value]
) -> _Symbols:
    matrix, offset = weight.get((1, 0)), bias.get()

    def step(states: _Symbols, rows: _Symbols) -> tuple[_Symbols, _Symbols]:
        states, saved = _CELLS[kind].forward(rows[0], ops.matmul(states[0], matrix) + offset, states)
        return states, [*states, *saved]

    return scan(step, _symbols(first), [inputs.get()], [out.dtype for out in outs])[1]


@lowers("fl_client.recurrence_backward")
def _backward(
    outs: Sequence[Out],
    kind: str,
    weight: Value,
    old: Sequence[Value],
    kept: Sequence[Value],
    gradients: Sequence[Value],
) -> _Symbols:
    matrix, count = weight.get(), len(old)

    def step(carried: _Symbols, rows: _Symbols) -> tuple[_Symbols, _Symbols]:
        by_new = [a + b for a, b in zip(carried, rows[-count:], strict=True)]
        by_shares, (directly, *by_others) = _CELLS[kind].backward(rows[:count], rows[count:-count], by_new)
        by_hidden = ops.matmul(by_shares[-1], matrix)
        return [
            by_hidden if directly is None else by_hidden + directly,
            *(x for x in by_others if x is not None),
        ], by_shares

    nothing = [Value.full(out.shape, 0, out.dtype) for out in outs[:count]]
    sequences, dtypes = _symbols([*old, *kept, *gradients]), [out.dtype for out in outs[count:]]
    by_first, by_shares = scan(step, _symbols(nothing), sequences, dtypes, reverse=True)
    return [*by_first, *by_shares]

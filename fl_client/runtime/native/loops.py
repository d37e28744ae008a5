"""A scan as a loop in C, whose body is recorded once however many steps it takes."""

from fl_client.runtime.ir import Graph
from fl_client.runtime.native.fusion import fuse
from fl_client.runtime.native.instructions import Block, Buffer, Instruction, Row, UnsupportedError
from fl_client.runtime.native.lowerings import lower_graph, lowers
from fl_client.runtime.native.recorder import Recorder
from fl_client.runtime.native.symbols import Symbol

_FITS_THE_CACHE = 1 << 18


@lowers("_Scan")
def scan(*inputs: Symbol, body: Graph, length: int, carried: int, stacked: int) -> list[Symbol]:
    outer, inner = inputs[0].recorder, Recorder()
    inner.node = outer.node
    states = [symbol.copy() for symbol in inputs[:carried]]
    rows: dict[Buffer, Row] = {}

    def row_of(source: Symbol) -> Symbol:
        stack = source if source[0].layout.is_dense else source.dense()
        row = Symbol(inner, stack.buffer, stack.layout).empty(stack.shape[1:])
        rows[row.buffer] = Row(stack.buffer, stack.layout.offset, stack.layout.strides[0])
        return row

    unchanged = map(_turned_if_small, inputs[carried + stacked :])
    arguments = [
        *(Symbol(inner, symbol.buffer, symbol.layout) for symbol in states),
        *map(row_of, inputs[carried : carried + stacked]),
        *(Symbol(inner, symbol.buffer, symbol.layout) for symbol in unchanged),
    ]
    results = lower_graph(inner, body, arguments)
    stacks = [inputs[0].empty((length, *row.shape), row.dtype) for row in results[carried:]]
    rows |= {row.buffer: Row(stack.buffer, 0, row.size) for row, stack in zip(results[carried:], stacks, strict=True)}
    work = fuse(inner.record, {symbol.buffer for symbol in results}, joins=True)

    # Only when all that reads the old state has run.
    inner.record.clear()
    for state, result in zip(arguments[:carried], results, strict=False):
        state.assign(result)
    work += fuse(inner.record, {state.buffer for state in states}, joins=True)

    instructions = [item for item in work if isinstance(item, Instruction)]
    if len(instructions) < len(work):
        raise UnsupportedError  # a loop within a loop
    outer.record.append(Block(instructions, length, rows))
    return [*states, *stacks]


def _turned_if_small(weights: Symbol) -> Symbol:
    """Weights that every step reads transposed are turned once. Two copies of large ones would evict each other."""
    return weights.with_dense_rows() if weights.ndim == 2 and weights.size <= _FITS_THE_CACHE else weights

"""Matrix products, each in whichever of three forms the machine does fastest."""

import math

import numpy as np

from fl_client.common.tensors import FLOAT32
from fl_client.runtime.native.instructions import ADD, ASSIGN, PRODUCTS, Kind, UnsupportedError
from fl_client.runtime.native.symbols import Symbol

_LANES = 16
"""The same on every processor, so that all of them choose alike."""
_CYCLES_TO_SUM_LANES = 10
_CYCLES_TO_PACK_TRANSPOSED = 0.25
_ROWS_FOR_EACH_PACKING = 288


def contract(out: Symbol, x: Symbol, y: Symbol, *, batch: int = 0, depth: int = 1, variant: int = ASSIGN) -> Symbol:
    """`x` is (*batch, *rows, *depth), `y` is (*batch, *depth, width), and `out` is (*batch, *rows, width)."""
    if {out.dtype, x.dtype, y.dtype} != {FLOAT32}:
        raise UnsupportedError
    rows = x.ndim - batch - depth
    operands = out.operand(batch, rows), x.operand(batch, rows, depth), _as_stored(y).operand(batch, 0, depth)
    out.recorder.instruction(Kind.CONTRACT, variant, *operands)
    return out


def _as_stored(y: Symbol) -> Symbol:
    """The int8 that `y` was cast from, if it was: the machine converts it on the way, so no floats need be stored."""
    maker = y.recorder.makers.get(y.buffer)
    if maker and maker.name == "copy" and maker.inputs[0].buffer.dtype == np.int8 and maker.inputs[0].is_whole:
        return Symbol(y.recorder, maker.inputs[0].buffer, y.layout)
    return y


def product(a: Symbol, b: Symbol, start: Symbol | None = None, variant: int = ASSIGN) -> Symbol:
    """`a @ b`, or that added to or subtracted from `start`."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, depth), width = a.shape[-2:], b.shape[-1]
    direct = _cost_of_contracting(a, b)
    swapped = _cost_of_contracting(b.mT, a.mT) + rows * width
    by_dots = (
        rows * width * (depth / _LANES + _CYCLES_TO_SUM_LANES) + _cost_of_dense_rows(a) + _cost_of_dense_rows(b.mT)
    )

    def batched(x: Symbol) -> Symbol:
        return x.broadcast((*batch, *x.shape[-2:]))

    if direct <= min(swapped, by_dots) or _as_stored(b) is not b:
        out = a.empty((*batch, rows, width))
        out = out if start is None else out.assign(start)
        return contract(out, batched(a), batched(b), batch=len(batch), variant=variant)
    if swapped <= by_dots:
        result = contract(a.empty((*batch, width, rows)), batched(b.mT), batched(a.mT), batch=len(batch)).mT
    else:
        result = _dots(batched(a.with_dense_rows()), batched(b.mT.with_dense_rows()))
    if start is None:
        return result
    return start + result if variant == ADD else start - result


def _cost_of_contracting(x: Symbol, y: Symbol) -> float:
    (rows, depth), width = x.shape[-2:], y.shape[-1]
    packing = _cost_of_dense_rows(y) * _CYCLES_TO_PACK_TRANSPOSED * math.ceil(rows / _ROWS_FOR_EACH_PACKING)
    return rows * depth * math.ceil(width / _LANES) / 2 + packing


def _cost_of_dense_rows(x: Symbol) -> float:
    return 0 if x.shape[-1] == 1 or x.layout.strides[-1] == 1 else math.prod(x.shape[-2:])


def _dots(rows: Symbol, columns: Symbol) -> Symbol:
    """Each row of one with each row of the other. The longer of the two is read only once."""
    if rows.dtype != FLOAT32:
        raise UnsupportedError
    out = rows.empty((*rows.shape[:-1], columns.shape[-2]))
    is_tall = rows.shape[-2] >= columns.shape[-2]
    outer, inner, target = (rows, columns, out) if is_tall else (columns, rows, out.mT)
    pairs = (x.broadcast((*target.shape, x.shape[-1])) for x in (outer[..., None, :], inner[..., None, :, :]))
    out.recorder.instruction(Kind.REDUCE, PRODUCTS, *(x.operand(rows=out.ndim) for x in (target, *pairs)))
    return out

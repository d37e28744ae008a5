"""Matrix products."""

from typing import Any

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.values import Out, Value


def matrices(x: Value) -> tuple[Symbol, bool]:
    """The operand as nearly as possible as it is stored, and whether that is transposed."""
    *batch, rows, columns = range(x.rank)
    is_transposed = x.order.index(rows) > x.order.index(columns)
    return x.get((*batch, columns, rows) if is_transposed else None), is_transposed


@lowers("mm bmm")
def _product(out: Out, a: Value, b: Value) -> Value:
    (left, turns_left), (right, turns_right) = matrices(a), matrices(b)
    if a.rank == 2:
        return Value.of(ops.matmul(left, right, transpose_a=turns_left, transpose_b=turns_right), out.shape)
    return Value.of(op("BatchMatMulV2", left, right, adj_x=turns_left, adj_y=turns_right), out.shape)


@lowers("addmm baddbmm")
def _add_product(out: Out, start: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    product = _product(out, a, b) if alpha == 1 else _product(out, a, b) * alpha
    return product if beta == 0 else product + (start if beta == 1 else start * beta)

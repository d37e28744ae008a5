"""Matrix products and other operations on matrices."""

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import DType, Tensor
from fl_client.runtime.kernels.registry import computes

_THIN_ROWS = 4
_MIN_UNPACKED_ELEMENTS = 1 << 14
_BAND_ELEMENTS = 1 << 18


@computes("_Product", takes=["out"])
def product(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    if a.shape[-1] == 1 == b.shape[-2]:
        return np.multiply(a, b, out=out)  # matmul does not hand an outer product to BLAS
    if a.ndim == b.ndim == 2 and len(a) <= _THIN_ROWS and b.size >= _MIN_UNPACKED_ELEMENTS:
        # BLAS would first copy all of b into its own layout. Row by row, it reads b where it is.
        out = np.empty((len(a), b.shape[1]), a.dtype) if out is None else out
        np.matmul(a[:, None], b, out=out[:, None])
        return out
    return np.matmul(a, b, out=out)


@computes("_SubtractProduct", overwrites=[0], takes=["out"])
def subtract_product(weights: Tensor, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`weights - a @ b`, in bands of rows whose product stays in the cache."""
    out = np.empty(weights.shape, weights.dtype) if out is None else out
    rows = max(_BAND_ELEMENTS // max(weights.shape[1], 1), len(b), 1)
    band = np.empty(weights[:rows].shape, weights.dtype)
    for start in range(0, len(weights), rows):
        part = slice(start, start + rows)
        np.subtract(weights[part], product(a[part], b, out=band[: len(weights) - start]), out=out[part])
    return out


@computes("_AddProduct", overwrites=[0], takes=["out"])
def add_product(start: Tensor, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.add(start, product(a, b), out=out)


@computes("MatMul", takes=["transpose_a", "transpose_b"])
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    if a.ndim != 2 or b.ndim != 2:
        raise KernelError("both inputs must be matrices")
    return product(a.T if transpose_a else a, b.T if transpose_b else b)


@computes("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", takes=["adj_x", "adj_y", "Tout"])
def batch_matmul(
    a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: DType | None = None
) -> Tensor:
    """`Tout` is the dtype in which the sums are taken, such as int32 for operands of int8."""
    if a.ndim < 2 or b.ndim < 2:
        raise KernelError("both inputs must have at least two dimensions")
    if Tout is not None:
        if len({dtype.kind in "iu" for dtype in (a.dtype, b.dtype, Tout)}) > 1:
            raise KernelError("it mixes integers with floats, which takes a scale")
        a, b = a.astype(Tout, copy=False), b.astype(Tout, copy=False)
    return product(_adjoint(a) if adj_x else a, _adjoint(b) if adj_y else b)


def _adjoint(x: Tensor) -> Tensor:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


@computes("_FullyConnected", takes=["keep_dims"])
def fully_connected(x: Tensor, weights: Tensor, *, keep_dims: bool) -> Tensor:
    units, depth = weights.shape
    if keep_dims and x.shape[-1] != depth:
        raise KernelError(f"the input's last dimension must be {depth}")
    rows = product(x.reshape(-1, depth) if depth else x, weights.T)
    return rows.reshape(*x.shape[:-1], units) if keep_dims else rows


@computes("Einsum", takes=["equation"])
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return np.array(np.einsum(equation, *operands, optimize=len(operands) > 1))


@computes("MatrixBandPart")
def band_part(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(((lower < 0) | (-above <= lower)) & ((upper < 0) | (above <= upper)), x, x.dtype.type(0))


@computes("MatrixSetDiag")
def set_diagonal(x: Tensor, diagonal: Tensor) -> Tensor:
    result, positions = np.array(x), np.arange(min(x.shape[-2:]))
    result[..., positions, positions] = diagonal
    return result


@computes("MatrixDiag")
def diagonal_matrix(diagonal: Tensor) -> Tensor:
    return set_diagonal(np.zeros(diagonal.shape + diagonal.shape[-1:], diagonal.dtype), diagonal)


@computes("MatrixDiagPart")
def diagonal_part(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1).copy()


@computes("MatrixDiagPartV3", shaped_by=["offset"])
def offset_diagonal_part(x: Tensor, offset: Tensor, padding: Tensor) -> Tensor:
    return x.diagonal(_only_offset(offset), -2, -1).copy()


def _only_offset(offset: Tensor) -> int:
    if offset.min() != offset.max():
        raise KernelError("bands of several diagonals are not supported")
    return int(offset.ravel()[0])


@computes("MatrixSetDiagV3", shaped_by=["offset"])
def set_offset_diagonal(x: Tensor, diagonal: Tensor, offset: Tensor) -> Tensor:
    result, above, positions = np.array(x), _only_offset(offset), np.arange(diagonal.shape[-1])
    if diagonal.shape != x.diagonal(above, -2, -1).shape:
        raise KernelError("the diagonal does not fit the matrix")
    result[..., positions + max(-above, 0), positions + max(above, 0)] = diagonal
    return result


@computes("MatrixDiagV3", shaped_by=["offset", "rows", "columns"])
def offset_diagonal_matrix(diagonal: Tensor, offset: Tensor, rows: Tensor, columns: Tensor, padding: Tensor) -> Tensor:
    """A size of -1 stands for the smallest that fits. If both are, the matrix is square."""
    above = _only_offset(offset)
    height = diagonal.shape[-1] + max(-above, 0) if rows == -1 else rows.item()
    width = diagonal.shape[-1] + max(above, 0) if columns == -1 else columns.item()
    if rows == columns == -1:
        height = width = max(height, width)
    return set_offset_diagonal(np.broadcast_to(padding, (*diagonal.shape[:-1], height, width)), diagonal, offset)


@computes("MatrixSolve", takes=["adjoint"])
def solve(matrix: Tensor, right: Tensor, *, adjoint: bool = False) -> Tensor:
    try:
        return np.linalg.solve(_adjoint(matrix) if adjoint else matrix, right)
    except np.linalg.LinAlgError:
        raise KernelError("a matrix is not square, or has no inverse") from None


@computes("MatrixInverse", takes=["adjoint"])
def inverse(matrix: Tensor, *, adjoint: bool = False) -> Tensor:
    return solve(matrix, np.eye(matrix.shape[-1], dtype=matrix.dtype), adjoint=adjoint)

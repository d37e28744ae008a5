"""Arithmetic, activations, reductions and products against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.tensorflow_oracle import each_op, raw, seeded


@each_op(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor IsFinite IsInf IsNan Log Log1p Neg "
    "Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh Elu Selu Softplus Softsign Relu Relu6 "
    "LeakyRelu Lgamma L2Loss OnesLike ZerosLike Identity StopGradient"
)
@seeded(8, tolerance=1e-4)
def test_unary(draw, op):
    return op(draw.floats(dtype=draw.choice(np.float32, np.float64), ties=draw.flag(), special=draw.flag()))


@each_op("Erf Erfc")
@seeded()
def test_error_function(draw, op):
    return op(draw.floats([50], draw.choice(np.float32, np.float64), scale=draw.choice(1e-4, 0.3, 3)))


@each_op("Abs Neg Sign Square Invert Relu Round")
@seeded(4)
def test_unary_on_integers(draw, op):
    return op(draw.ints(dtype=draw.choice(np.int32, np.int64)))


@each_op("AddV2 Sub Mul Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual Greater GreaterEqual")
@seeded()
def test_binary(draw, op):
    return op(*draw.pair(ties=True, special=True))


@each_op("RealDiv DivNoNan MulNoNan Xlogy Xlog1py Xdivy Pow Atan2")
@seeded()
def test_binary_on_floats(draw, op):
    return op(*draw.pair(np.float32, ties=True))


@each_op("Div FloorDiv FloorMod TruncateDiv TruncateMod")
@seeded()
def test_division_rounds_alike(draw, op):
    shape, dtype = draw.shape(), draw.numeric()
    return op(draw.numbers(shape, dtype), draw.nonzero(draw.broadcastable(shape), dtype))


@each_op("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")
@seeded(6)
def test_bitwise(draw, op):
    return op(*draw.pair(draw.choice(np.int32, np.int64)))


@seeded()
def test_logic_and_selection(draw):
    shape = draw.shape(min_rank=1)
    x, y, condition = draw.floats(shape, special=True), draw.floats(shape), draw.bools(draw.broadcastable(shape))
    return (
        tf.logical_or(tf.logical_and(condition, draw.bools(shape)), tf.logical_not(draw.bools([]))),
        raw("SelectV2")(condition, x, draw.floats([])),
        raw("Select")(draw.bools(draw.choice([], shape[:1], shape)), x, y),
        raw("ClipByValue")(y, -1.0, 0.5),
        raw("ApproximateEqual")(y, tf.round(y), tolerance=0.2),
        tf.add_n([x, y, y]),
    )


@each_op(
    "ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad SigmoidGrad TanhGrad RsqrtGrad "
    "ReciprocalGrad"
)
@seeded(6)
def test_gradients(draw, op):
    shape = draw.shape()
    return op(draw.floats(shape), draw.floats(shape, ties=True, scale=8))


@seeded(4)
def test_sqrt_gradient(draw):
    return raw("SqrtGrad")(draw.positive(shape := draw.shape()), draw.floats(shape))


@seeded(30)
def test_cast(draw):
    source = draw.choice(draw.numbers, draw.bools)()
    return tf.cast(source, draw.choice(tf.float16, tf.float32, tf.float64, tf.int16, tf.int32, tf.int64, tf.bool))


@seeded()
def test_bitcast(draw):
    return tf.bitcast(draw.floats([*draw.shape(), 2]), draw.choice(tf.int32, tf.uint8, tf.int64))


@seeded()
def test_bias(draw):
    shape, layout = draw.shape(draw.size(3, 4), empty=False), draw.choice("NHWC", "NCHW")
    x, bias = draw.floats(shape), draw.floats([shape[1 if layout == "NCHW" else -1]])
    return raw("BiasAdd")(x, bias, data_format=layout), raw("BiasAddGrad")(x, data_format=layout)


@each_op("Sum Mean Prod Max Min")
@seeded(30)
def test_reduction(draw, op):
    shape = draw.shape()
    return op(draw.numbers(shape, special=draw.flag()), draw.axes(shape), keep_dims=draw.flag())


@each_op("All Any")
@seeded()
def test_logical_reduction(draw, op):
    return op(draw.bools(shape := draw.shape()), draw.axes(shape), keep_dims=draw.flag())


@seeded()
def test_euclidean_norm(draw):
    return raw("EuclideanNorm")(draw.floats(draw.shape(min_rank=1)), 0, keep_dims=draw.flag())


@each_op("ArgMax ArgMin")
@seeded()
def test_first_of_tied_extremes(draw, op):
    shape = draw.shape(min_rank=1, empty=False)
    return op(draw.numbers(shape, ties=True), draw.axis(shape), output_type=draw.choice(tf.int32, tf.int64))


@each_op("Cumsum Cumprod")
@seeded()
def test_running_total(draw, op):
    shape = draw.shape(min_rank=1)
    return op(draw.numbers(shape), draw.axis(shape), exclusive=draw.flag(), reverse=draw.flag())


@each_op("Softmax LogSoftmax")
@seeded()
def test_softmax(draw, op):
    return op(draw.floats(draw.shape(min_rank=1), scale=draw.choice(1, 1000)))


@seeded()
def test_cross_entropies(draw):
    rows, classes = draw.size(0), draw.size(2)
    logits = draw.floats([rows, classes], scale=draw.choice(1, 1000))
    return (
        raw("SparseSoftmaxCrossEntropyWithLogits")(logits, draw.ints([rows], 0, classes)),
        raw("SoftmaxCrossEntropyWithLogits")(logits, draw.positive([rows, classes])),
    )


@seeded(20, tolerance=1e-4)
def test_matrix_products(draw):
    rows, inner, columns = draw.size(0), draw.choice(0, 1, 3, 140), draw.choice(1, 2, 130)
    flips, batch, dtype = (draw.flag(), draw.flag()), draw.shape(empty=False), draw.numeric()
    left, right = (
        [*sizes][:: -1 if flip else 1] for sizes, flip in zip([(rows, inner), (inner, columns)], flips, strict=True)
    )
    return (
        raw("MatMul")(draw.numbers(left, dtype, ties=True), draw.numbers(right, dtype, ties=True), *flips),
        raw("BatchMatMulV2")(draw.floats(batch + left), draw.floats(draw.broadcastable(batch) + right), *flips),
    )


@pytest.mark.parametrize("right", [np.int8, np.uint8])
@pytest.mark.parametrize("left", [np.int8, np.uint8])
@seeded(4)
def test_products_of_bytes_are_summed_in_int32(draw, left, right):
    a, b = (draw.ints([2, 9, 9], np.iinfo(dtype).min, np.iinfo(dtype).max, dtype) for dtype in (left, right))
    return raw("BatchMatMulV3")(a, b, tf.int32, adj_x=draw.flag(), adj_y=draw.flag())


@seeded()
def test_einsum(draw):
    sizes = {letter: draw.size() for letter in "abcd"}
    equation = draw.choice("abc,cd->abd", "abcd,abcd->ac", "ab->ba", "aa->a", "ab,cd->")
    operands = [draw.floats([sizes[letter] for letter in term]) for term in equation.split("->")[0].split(",")]
    return raw("Einsum")(operands, equation)


@seeded()
def test_diagonals_and_bands(draw):
    shape = draw.shape(draw.size(2, 3), empty=False)
    x, diagonal = draw.floats(shape), draw.floats([*shape[:-2], min(shape[-2:])])
    return (
        tf.linalg.band_part(x, draw.size(-1, shape[-2]), draw.size(-1, shape[-1])),
        raw("MatrixSetDiag")(x, diagonal),
        raw("MatrixDiag")(diagonal),
        raw("MatrixDiagPart")(x),
        tf.linalg.diag_part(x, k=draw.size(1 - shape[-2], shape[-1] - 1)),
    )


@each_op("Equal NotEqual")
@seeded()
def test_comparing_shapes_that_may_not_broadcast(draw, op):
    x, y = (draw.ints([draw.size(1, 3)], 0, 2) for _ in range(2))
    return op(x, y, incompatible_shape_error=False)

"""TFLite's builtins against LiteRT, through models of one op."""

import importlib.metadata

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.runtime.readers.builtins import TRANSLATORS
from fl_client.runtime.readers.tflite import read_tflite
from fl_client.runtime.resolver import Support, survey
from tests.support.draw import Draw
from tests.support.flatbuffer import Input, one_op_model
from tests.support.runtime import assert_same, call_repeatedly

F32, I32 = np.float32, np.int32


class Inputs(Draw):
    def input(self, sample):
        return Input(sample)

    def full(self, min_rank=1):
        return self.shape(min_rank=min_rank, empty=False)

    def activation(self):
        return {"fusedActivationFunction": self.size(0, 3)}

    def window(self, axes="HW", dilated=True):
        options = {"padding": self.size(0, 1), **{f"stride{axis}": self.size(1, 2) for axis in axes}}
        return options | {f"dilation{axis}Factor": self.size(1, 2) for axis in axes if dilated}


def op(*inputs, outputs=(F32,), options=None, **fields):
    return [np.array(x, I32) if isinstance(x, int | list) else x for x in inputs], outputs, options, fields


def arithmetic(options):
    return lambda d: op(*d.pair(dtype := d.choice(F32, I32)), outputs=[dtype], options=options, **d.activation())


def division(d):
    shape, dtype = d.full(), d.choice(F32, I32)
    return op(d.numbers(shape, dtype), d.nonzero(d.broadcastable(shape), dtype), outputs=[dtype])


def reduction(dtype):
    def case(d):
        x = d.bools(shape := d.full()) if dtype is bool else d.floats(shape := d.full())
        return op(x, [d.axis(shape), d.axis(shape)], outputs=[dtype], options="Reducer", keepDims=d.flag())

    return case


def pooling(d):
    sizes = {"filterWidth": d.size(1, 3), "filterHeight": d.size(1, 3)}
    return op(d.floats([2, 5, 6, 3]), options="Pool2D", **sizes, **d.window(dilated=False), **d.activation())


def transposed_convolution(d, axes):
    window, space = d.window(axes, dilated=False), [5] * len(axes)
    small = [(5 - 2 * window["padding"] - 1) // window[f"stride{axis}"] + 1 for axis in axes]
    filters = [4, 3, 3, 2] if axes == "HW" else [3, 3, 3, 4, 2]
    inputs = [2, *space, 4], d.floats(filters), d.floats([2, *small, 2]), d.floats([4])
    return op(*inputs, options="TransposeConv" if axes == "HW" else "Conv3D", **window)


def strided_slice(d):
    masks = {"beginMask": d.size(0, 3), "endMask": d.size(0, 3), "shrinkAxisMask": d.choice(0, 4)}
    return op(d.floats([4, 5, 3]), [0, -1, 1], [3, 1, 2], [2, -1, 1], options="StridedSlice", **masks)


def resizing(options):
    return lambda d: op(
        d.floats([1, 4, 5, 2]),
        [7, 3],
        options=options,
        **d.choice({}, {"alignCorners": True}, {"halfPixelCenters": True}),
    )


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN
    SQUARE TANH ZEROS_LIKE"""
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
CASES = {
    **dict.fromkeys(UNARY.split(), lambda d: op(d.floats(ties=d.flag()))),
    **dict.fromkeys(["LOG", "SQRT", "RSQRT"], lambda d: op(d.positive(d.shape()))),
    **dict.fromkeys(COMPARISONS.split(), lambda d: op(*d.pair(F32, ties=True, special=True), outputs=[bool])),
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"], lambda d: op(*d.pair(F32))),
    **dict.fromkeys(["DIV", "FLOOR_DIV", "FLOOR_MOD"], division),
    **dict.fromkeys(["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"], reduction(F32)),
    **dict.fromkeys(["REDUCE_ALL", "REDUCE_ANY"], reduction(bool)),
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D"], pooling),
    **dict.fromkeys(["LOGICAL_AND", "LOGICAL_OR"], lambda d: op(d.bools([2, 3]), d.bools([3]), outputs=[bool])),
    **dict.fromkeys(["BITWISE_XOR", "RIGHT_SHIFT"], lambda d: op(d.ints([4]), d.ints([4], 0), outputs=[I32])),
    **dict.fromkeys(["ATAN2", "ADD_N", "PRELU"], lambda d: op(d.floats(shape := d.full()), d.floats(shape))),
    **dict.fromkeys(["LOG_SOFTMAX", "MATRIX_DIAG"], lambda d: op(d.floats(d.full()))),
    **{name: arithmetic(name.title()) for name in ("ADD", "SUB", "MUL")},
    **{
        f"UNSORTED_SEGMENT_{kind}": lambda d: op(d.floats([5, 2]), d.ints([5], -1, 3), 4)
        for kind in ("SUM", "PROD", "MAX", "MIN")
    },
    **{
        f"ARG_{kind.upper()}": lambda d, kind=kind: op(
            d.floats([3, 4], ties=True), d.size(-2, 1), outputs=[I32], options=f"Arg{kind}", outputType=2
        )
        for kind in ("Max", "Min")
    },
    **dict.fromkeys(
        ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"], lambda d: op(d.full(), options="Random", seed=d.size(), seed2=7)
    ),
    "BATCH_MATMUL": lambda d: op(
        d.floats([2, 3, 3]), d.floats([3, 3]), options="BatchMatMul", adjX=d.flag(), adjY=d.flag()
    ),
    "BATCH_TO_SPACE_ND": lambda d: op(d.floats([4, 2, 3, 2]), [2, 2], [[0, 1], [1, 0]]),
    "BITCAST": lambda d: op(d.floats(), outputs=[I32]),
    "BROADCAST_ARGS": lambda d: op([2, 1], [3], outputs=[I32]),
    "BROADCAST_TO": lambda d: op(d.floats(d.broadcastable(shape := d.full())), shape),
    "BUCKETIZE": lambda d: op(d.floats(ties=True), outputs=[I32], options="Bucketize", boundaries=[-1.0, 0.5]),
    "CAST": lambda d: op(d.numbers(), outputs=[d.choice(F32, I32, bool)]),
    "CONCATENATION": lambda d: op(
        d.floats(shape := d.full()), d.floats(shape), options="Concatenation", axis=d.axis(shape)
    ),
    "CONV_2D": lambda d: op(
        d.floats([2, 6, 7, 4]),
        d.floats([6, 3, 2, d.choice(2, 4)]),
        d.floats([6]),
        options="Conv2D",
        **d.window(),
        **d.activation(),
    ),
    "CONV_3D": lambda d: op(
        d.floats([1, 5, 5, 5, 2]),
        d.floats([2, 3, 2, 2, 3]),
        d.choice(None, d.floats([3])),
        options="Conv3D",
        **d.window("DHW"),
    ),
    "CONV_3D_TRANSPOSE": lambda d: transposed_convolution(d, "DHW"),
    "CUMSUM": lambda d: op(d.floats([3, 4]), d.size(-2, 1), options="Cumsum", exclusive=d.flag(), reverse=d.flag()),
    "DEPTHWISE_CONV_2D": lambda d: op(
        d.floats([2, 6, 7, 2]),
        d.floats([1, 3, 2, 6]),
        d.floats([6]),
        options="DepthwiseConv2D",
        depthMultiplier=3,
        **d.window(),
    ),
    "EMBEDDING_LOOKUP": lambda d: op(d.ints([5], 0, 4), d.floats([4, 3])),
    "EXPAND_DIMS": lambda d: op(d.floats([2, 3]), d.size(-3, 2)),
    "FILL": lambda d: op(d.full(), d.floats([])),
    "FULLY_CONNECTED": lambda d: op(
        d.floats([2, 3, 4]),
        d.floats([5, 4]),
        d.choice(None, d.floats([5])),
        options="FullyConnected",
        keepNumDims=d.flag(),
        **d.activation(),
    ),
    "GATHER": lambda d: op(
        d.floats([2, 4, 4]), d.ints([2, 3], 0, 4), options="Gather", axis=d.choice(1, -1), batchDims=d.size(0, 1)
    ),
    "GATHER_ND": lambda d: op(d.floats([3, 3, 2]), d.ints([4, d.size(1, 2)], 0, 3)),
    "GELU": lambda d: op(d.floats(d.full()), options="Gelu", approximate=d.flag()),
    "L2_NORMALIZATION": lambda d: op(d.floats(d.full(), ties=True), options="L2Norm"),
    "LEAKY_RELU": lambda d: op(d.floats(), options="LeakyRelu", alpha=0.3),
    "LOGICAL_NOT": lambda d: op(d.bools(), outputs=[bool]),
    "MATRIX_SET_DIAG": lambda d: op(d.floats([2, 3, 4]), d.floats([2, 3])),
    "MIRROR_PAD": lambda d: op(d.floats([3, 4]), [[1, 2], [0, 3]], options="MirrorPad", mode=d.size(0, 1)),
    "ONE_HOT": lambda d: op(d.ints([2, 3]), 4, d.floats([]), d.floats([]), options="OneHot", axis=d.size(-1, 2)),
    "PACK": lambda d: op(d.floats([2, 3]), d.floats([2, 3]), options="Pack", valuesCount=2, axis=d.size(-3, 2)),
    "PAD": lambda d: op(d.floats([3, 4]), [[1, 2], [0, 3]]),
    "PADV2": lambda d: op(d.floats([3, 4]), [[1, 2], [0, 3]], d.floats([])),
    "POW": lambda d: op(d.positive([2, 3]), d.floats([3])),
    "RANGE": lambda d: op(d.size(), 9, d.size(), outputs=[I32]),
    "RANK": lambda d: op(d.floats(), outputs=[I32]),
    "RESHAPE": lambda d: d.choice(
        op(d.floats([2, 6]), [3, -1]), op(d.floats([2, 6]), options="Reshape", newShape=[4, 3])
    ),
    "RESIZE_BILINEAR": resizing("ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": resizing("ResizeNearestNeighbor"),
    "REVERSE_SEQUENCE": lambda d: op(d.floats([3, 4, 2]), d.ints([3], 1, 5), options="ReverseSequence", seqDim=1),
    "REVERSE_V2": lambda d: op(d.floats([3, 4]), [d.size(-2, 1)]),
    "SCATTER_ND": lambda d: op(d.ints([5, 1], 0, 3), d.floats([5, 2]), [3, 2]),
    "SEGMENT_SUM": lambda d: op(d.floats([4, 2]), [0, 0, 1, 2]),
    "SELECT": lambda d: op(d.bools(d.choice([3], [3, 3])), d.floats([3, 3]), d.floats([3, 3])),
    "SELECT_V2": lambda d: op(d.bools([3]), d.floats([3, 3]), d.floats([])),
    "SHAPE": lambda d: op(d.floats(), outputs=[np.int64], options="Shape", outType=4),
    "SLICE": lambda d: op(d.floats([3, 4]), [1, d.size(0, 3)], [2, -1]),
    "SOFTMAX": lambda d: op(d.floats(d.full()), options="Softmax", beta=d.choice(1.0, 0.5)),
    "SPACE_TO_BATCH_ND": lambda d: op(d.floats([2, 3, 4, 2]), [2, 2], [[0, 1], [1, 1]]),
    "SPARSE_TO_DENSE": lambda d: op([[0, 1], [2, 0]], [3, 2], d.floats(d.choice([], [2])), d.floats([])),
    "SPLIT": lambda d: op(d.size(-2, 1), d.floats([4, 6]), outputs=[F32] * 2, options="Split", numSplits=2),
    "SPLIT_V": lambda d: op(d.floats([4, 6]), [1, -1], d.size(0, 1), outputs=[F32] * 2, options="SplitV", numSplits=2),
    "SQUEEZE": lambda d: op(d.floats([1, 3, 1]), options="Squeeze", squeezeDims=d.choice([], [0], [-1])),
    "STRIDED_SLICE": strided_slice,
    "TILE": lambda d: op(d.floats([2, 3]), [d.size(), d.size()]),
    "TOPK_V2": lambda d: op(d.floats([2, 5], ties=True), d.size(), outputs=[F32, I32]),
    "TRANSPOSE": lambda d: op(d.floats([2, 3, 4]), d.rng.permutation(3).tolist()),
    "TRANSPOSE_CONV": lambda d: transposed_convolution(d, "HW"),
    "UNIQUE": lambda d: op(d.ints([9]), outputs=[I32, I32], options="Unique", idxOutType=2),
    "UNPACK": lambda d: op(d.floats([2, 2]), outputs=[F32] * 2, options="Unpack", num=2, axis=d.size(-2, 1)),
    "WHERE": lambda d: op(d.bools([5, 6]), outputs=[np.int64]),
}
FALLBACKS = {
    "DEPTH_TO_SPACE": lambda d: op(d.floats([1, 2, d.size(), 8]), options="DepthToSpace", blockSize=2),
    "DYNAMIC_UPDATE_SLICE": lambda d: op(d.floats([4, 4]), d.floats([2, 1]), [1, 2]),
    "LOCAL_RESPONSE_NORMALIZATION": lambda d: op(
        d.floats([1, 2, 2, 5]), options="LocalResponseNormalization", radius=1, bias=1.0, alpha=0.5, beta=0.5
    ),
}
# These need subgraphs or resources, and are tested through whole plans.
IN_PLANS = """IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT
    HASHTABLE_SIZE"""


def test_every_builtin_has_a_case():
    assert set(TRANSLATORS) == {*CASES, *IN_PLANS.split()}


def assert_same_as_litert(model, inputs):
    calls = [[x.sample() for x in inputs if isinstance(x, Input)] for _ in range(3)]
    litert = Interpreter(
        model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    litert.allocate_tensors()
    for call, results in zip(calls, call_repeatedly(read_tflite(model, Limits()), calls), strict=True):
        for detail, value in zip(litert.get_input_details(), call, strict=True):
            litert.set_tensor(detail["index"], value)
        litert.invoke()
        for detail, got in zip(litert.get_output_details(), results, strict=True):
            assert_same(got, litert.get_tensor(detail["index"]), 1e-4)


@pytest.mark.parametrize("name", [*CASES, *FALLBACKS])
def test_builtin(name):
    if name == "SPARSE_TO_DENSE" and importlib.metadata.version("ai-edge-litert") == "2.1.0":
        pytest.skip("this LiteRT refuses a scalar value, so it cannot be the oracle")
    for seed in range(10):
        inputs, outputs, options, fields = (CASES | FALLBACKS)[name](Inputs(seed))
        model = one_op_model(name, inputs, outputs, options and getattr(schema, f"{options}OptionsT")(**fields))
        assert survey(read_tflite(model, Limits())) == {name: Support.NATIVE if name in CASES else Support.LITERT}
        assert_same_as_litert(model, inputs)


def int8s(*shape):
    return Inputs(0).ints(shape, -127, 128, np.int8)


def test_a_product_of_int8_is_summed_in_int32():
    inputs = [int8s(2, 3, 8), int8s(8, 5)]
    assert_same_as_litert(one_op_model("BATCH_MATMUL", inputs, [I32], schema.BatchMatMulOptionsT()), inputs)


HYBRIDS = {
    "FULLY_CONNECTED": ([Inputs(0).floats([2, 8]), int8s(5, 8).sample(), None], schema.FullyConnectedOptionsT()),
    "BATCH_MATMUL": ([Inputs(0).floats([2, 8]), int8s(8, 5).sample()], schema.BatchMatMulOptionsT()),
    "CONV_2D": (
        [Inputs(0).floats([1, 4, 4, 2]), int8s(3, 2, 2, 2).sample(), np.ones(3, F32)],
        schema.Conv2DOptionsT(strideW=1, strideH=1),
    ),
    "EMBEDDING_LOOKUP": ([Inputs(0).ints([4], 0, 5), int8s(5, 8).sample()], None),
}


@pytest.mark.parametrize("name", HYBRIDS)
def test_quantized_weights_are_scaled(name):
    inputs, options = HYBRIDS[name]
    assert_same_as_litert(one_op_model(name, inputs, [F32], options, scales=[None, 0.02]), inputs)


@pytest.mark.parametrize("name", HYBRIDS)
def test_integer_weights_without_a_scale_are_refused(name):
    inputs, options = HYBRIDS[name]
    with pytest.raises(ComputationError, match=rf"\({name}\) failed on .*int8"):
        call_repeatedly(read_tflite(one_op_model(name, inputs, [F32], options), Limits()), [[inputs[0].sample()]])


def test_a_quantized_sum_is_rescaled():
    inputs = [int8s(9), int8s(9)]
    assert_same_as_litert(one_op_model("ADD", inputs, [np.int8], schema.AddOptionsT(), [0.1, 0.3, 0.5]), inputs)

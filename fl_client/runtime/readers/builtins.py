"""Rewrites TFLite's builtin ops as their TensorFlow twins, so that both share one kernel."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common.tensors import DType
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant

_ACTIVATIONS = {1: "Relu", 2: "_ReluMinus1To1", 3: "Relu6", 4: "Tanh"}
_PADDINGS = {0: "SAME", 1: "VALID"}


@attrs.frozen
class Builtin:
    """One builtin op, and the nodes that stand for it."""

    origin: Origin
    slots: Sequence[Value | None]
    """The inputs by position; None marks an optional one that is left out."""
    outputs: tuple[Value, ...]
    options: Any
    subgraph: Callable[[int], Graph]
    nodes: list[Node] = attrs.field(factory=list, init=False)

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.slots if value is not None]

    def option(self, name: str, default: Any = 0) -> Any:
        value = getattr(self.options, name, None)
        return default if value is None else value

    def step(self, op: str, *inputs: Value, dtype: DType | None = None, **attributes: Any) -> Value:
        """Adds a node whose one output is an intermediate result."""
        output = Value(dtype)
        self.nodes.append(Node(op, inputs, (output,), attributes, self.origin))
        return output

    def finish(self, op: str, *inputs: Value, bias: Sequence[Value] = (), **attributes: Any) -> None:
        """Adds the node that gives the builtin's outputs, with its bias and fused activation."""
        if bias:
            result = self.step(op, *inputs, dtype=self.outputs[0].dtype, **attributes)
            op, inputs, attributes = "Add", (result, *bias), {}
        if activation := self.option("fusedActivationFunction"):
            result = self.step(op, *inputs, dtype=self.outputs[0].dtype, **attributes)
            op, inputs, attributes = _ACTIVATIONS[activation], (result,), {}
        self.nodes.append(Node(op, inputs, self.outputs, attributes, self.origin))


Translator: TypeAlias = Callable[[Builtin], None]
TRANSLATORS: dict[str, Translator] = {}


def translate(builtin: Builtin) -> list[Node] | None:
    """The nodes for a builtin. None if it, or this use of it, is left to LiteRT."""
    if builtin.origin.op in TRANSLATORS:
        TRANSLATORS[builtin.origin.op](builtin)
    return builtin.nodes or None


def _translates(*names: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


def _twin(op: str, *, result_dtype: str | None = None, **options: str) -> Translator:
    """A builtin with its twin's inputs. `options` maps attribute names to option names."""

    def translator(builtin: Builtin) -> None:
        attributes = {attribute: builtin.option(option) for attribute, option in options.items()}
        if result_dtype:
            attributes[result_dtype] = builtin.outputs[-1].dtype
        builtin.finish(op, *builtin.inputs, **attributes)

    return translator


_SAME_NAME = """
    ABS ADD ADD_N ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CEIL COS DIV ELU EQUAL EXP EXPAND_DIMS FILL FLOOR
    FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT
    LOGICAL_OR MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM MUL NEG NOT_EQUAL PAD POW RANGE RANK RELU RELU6 REVERSE_V2
    RIGHT_SHIFT ROUND RSQRT SCATTER_ND SEGMENT_SUM SELECT SELECT_V2 SIGN SIN SLICE SPARSE_TO_DENSE SQRT SQUARE
    SQUARED_DIFFERENCE SUB TANH TILE TRANSPOSE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE
"""
_REDUCTIONS = {
    "SUM": "Sum", "MEAN": "Mean", "REDUCE_PROD": "Prod", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min",
    "REDUCE_ALL": "All", "REDUCE_ANY": "Any",
}  # fmt: skip
_RESIZE_OPTIONS = {"align_corners": "alignCorners", "half_pixel_centers": "halfPixelCenters"}

TRANSLATORS |= {name: _twin(name.title().replace("_", "")) for name in _SAME_NAME.split()}
TRANSLATORS |= {name: _twin(op, keep_dims="keepDims") for name, op in _REDUCTIONS.items()}
TRANSLATORS |= {
    "ARG_MAX": _twin("ArgMax", result_dtype="output_type"),
    "ARG_MIN": _twin("ArgMin", result_dtype="output_type"),
    "ASSIGN_VARIABLE": _twin("AssignVariableOp"),
    "BATCH_MATMUL": _twin("BatchMatMul", result_dtype="Tout", adj_x="adjX", adj_y="adjY"),
    "BATCH_TO_SPACE_ND": _twin("BatchToSpaceND"),
    "BITCAST": _twin("Bitcast", result_dtype="type"),
    "CAST": _twin("Cast", result_dtype="DstT"),
    "CUMSUM": _twin("Cumsum", exclusive="exclusive", reverse="reverse"),
    "GELU": _twin("_Gelu", approximate="approximate"),
    "HARD_SWISH": _twin("_HardSwish"),
    "HASHTABLE": _twin("HashTableV2", shared_name="tableId"),
    "HASHTABLE_FIND": _twin("LookupTableFindV2"),
    "HASHTABLE_IMPORT": _twin("LookupTableImportV2"),
    "L2_NORMALIZATION": _twin("_L2Normalize"),
    "LEAKY_RELU": _twin("LeakyRelu", alpha="alpha"),
    "LOGISTIC": _twin("Sigmoid"),
    "ONE_HOT": _twin("OneHot", axis="axis"),
    "PACK": _twin("Pack", axis="axis"),
    "PADV2": _twin("PadV2"),
    "PRELU": _twin("_Prelu"),
    "READ_VARIABLE": _twin("ReadVariableOp", result_dtype="dtype"),
    "RELU_0_TO_1": _twin("_Relu0To1"),
    "RELU_N1_TO_1": _twin("_ReluMinus1To1"),
    "RESIZE_BILINEAR": _twin("ResizeBilinear", **_RESIZE_OPTIONS),
    "RESIZE_NEAREST_NEIGHBOR": _twin("ResizeNearestNeighbor", **_RESIZE_OPTIONS),
    "REVERSE_SEQUENCE": _twin("ReverseSequence", seq_dim="seqDim", batch_dim="batchDim"),
    "SHAPE": _twin("Shape", result_dtype="out_type"),
    "SPACE_TO_BATCH_ND": _twin("SpaceToBatchND"),
    "SPLIT": _twin("Split", num_split="numSplits"),
    "SPLIT_V": _twin("SplitV"),
    "TOPK_V2": _twin("TopKV2", result_dtype="index_type"),
    "UNIQUE": _twin("Unique", result_dtype="out_idx"),
    "UNPACK": _twin("Unpack", num="num", axis="axis"),
}


def _int32(value: Any) -> Value:
    return constant(value, np.int32)


@_translates("RESHAPE")
def _reshape(builtin: Builtin) -> None:
    tensor, *shape = builtin.inputs
    builtin.finish("Reshape", tensor, *(shape or [_int32(builtin.option("newShape", ()))]))


@_translates("SQUEEZE")
def _squeeze(builtin: Builtin) -> None:
    builtin.finish("Squeeze", *builtin.inputs, squeeze_dims=tuple(map(int, builtin.option("squeezeDims", ()))))


@_translates("CONCATENATION")
def _concatenation(builtin: Builtin) -> None:
    builtin.finish("ConcatV2", *builtin.inputs, _int32(builtin.option("axis")))


@_translates("GATHER")
def _gather(builtin: Builtin) -> None:
    builtin.finish("GatherV2", *builtin.inputs, _int32(builtin.option("axis")), batch_dims=builtin.option("batchDims"))


@_translates("EMBEDDING_LOOKUP")
def _embedding_lookup(builtin: Builtin) -> None:
    ids, table = builtin.inputs
    builtin.finish("GatherV2", table, ids, _int32(0))


@_translates("STRIDED_SLICE")
def _strided_slice(builtin: Builtin) -> None:
    tensor, begin, end, strides = builtin.inputs
    if builtin.option("offset"):
        end = builtin.step("Add", begin, end)
    masks = {
        "begin_mask": "beginMask",
        "end_mask": "endMask",
        "ellipsis_mask": "ellipsisMask",
        "new_axis_mask": "newAxisMask",
        "shrink_axis_mask": "shrinkAxisMask",
    }
    builtin.finish("StridedSlice", tensor, begin, end, strides, **{k: builtin.option(v) for k, v in masks.items()})


@_translates("MIRROR_PAD")
def _mirror_pad(builtin: Builtin) -> None:
    builtin.finish("MirrorPad", *builtin.inputs, mode="SYMMETRIC" if builtin.option("mode") else "REFLECT")


@_translates("BUCKETIZE")
def _bucketize(builtin: Builtin) -> None:
    builtin.finish("Bucketize", *builtin.inputs, boundaries=tuple(map(float, builtin.option("boundaries", ()))))


@_translates("SOFTMAX")
def _softmax(builtin: Builtin) -> None:
    (logits,) = builtin.inputs
    if (beta := builtin.option("beta")) != 1:
        logits = builtin.step("Mul", logits, constant(beta, logits.dtype), dtype=logits.dtype)
    builtin.finish("Softmax", logits)


@_translates("FULLY_CONNECTED")
def _fully_connected(builtin: Builtin) -> None:
    rows, weights, *bias = builtin.inputs
    if not builtin.option("weightsFormat"):
        builtin.finish("_FullyConnected", rows, weights, bias=bias, keep_dims=builtin.option("keepNumDims"))


def _window(builtin: Builtin, axes: str = "HW") -> dict[str, Any]:
    return {
        "padding": _PADDINGS[builtin.option("padding")],
        "strides": (1, *(builtin.option(f"stride{axis}") for axis in axes), 1),
        "dilations": (1, *(builtin.option(f"dilation{axis}Factor", 1) for axis in axes), 1),
    }


@_translates("CONV_2D")
def _conv_2d(builtin: Builtin) -> None:
    images, filters, *bias = builtin.inputs
    filters = builtin.step("Transpose", filters, _int32([1, 2, 3, 0]), dtype=filters.dtype)
    builtin.finish("Conv2D", images, filters, bias=bias, **_window(builtin))


@_translates("DEPTHWISE_CONV_2D")
def _depthwise_conv_2d(builtin: Builtin) -> None:
    images, filters, *bias = builtin.inputs
    filters = builtin.step("_SplitDepthwiseFilter", filters, images, dtype=filters.dtype)
    builtin.finish("DepthwiseConv2dNative", images, filters, bias=bias, **_window(builtin))


@_translates("TRANSPOSE_CONV")
def _transpose_conv(builtin: Builtin) -> None:
    shape, filters, images, *bias = builtin.inputs
    filters = builtin.step("Transpose", filters, _int32([1, 2, 0, 3]), dtype=filters.dtype)
    builtin.finish("Conv2DBackpropInput", shape, filters, images, bias=bias, **_window(builtin))


@_translates("CONV_3D")
def _conv_3d(builtin: Builtin) -> None:
    builtin.finish("Conv3D", *builtin.inputs[:2], bias=builtin.inputs[2:], **_window(builtin, "DHW"))


@_translates("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(builtin: Builtin) -> None:
    builtin.finish("Conv3DBackpropInputV2", *builtin.inputs[:3], bias=builtin.inputs[3:], **_window(builtin, "DHW"))


@_translates("MAX_POOL_2D", "AVERAGE_POOL_2D")
def _pool_2d(builtin: Builtin) -> None:
    op = "MaxPool" if builtin.origin.op == "MAX_POOL_2D" else "AvgPool"
    ksize = (1, builtin.option("filterHeight"), builtin.option("filterWidth"), 1)
    builtin.finish(op, *builtin.inputs, ksize=ksize, **_window(builtin))


@_translates("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _random(builtin: Builtin) -> None:
    builtin.finish(
        builtin.origin.op.title().replace("_", ""),
        *builtin.inputs,
        dtype=builtin.outputs[0].dtype,
        seed=builtin.option("seed"),
        seed2=builtin.option("seed2"),
        contiguous_stream=True,
    )


@_translates("VAR_HANDLE")
def _var_handle(builtin: Builtin) -> None:
    container, name = (builtin.option(option, b"").decode(errors="replace") for option in ("container", "sharedName"))
    builtin.finish("VarHandleOp", container=container, shared_name=name)


@_translates("HASHTABLE_SIZE")
def _hashtable_size(builtin: Builtin) -> None:
    builtin.finish("Reshape", builtin.step("LookupTableSizeV2", *builtin.inputs), _int32([1]))


@_translates("IF")
def _if(builtin: Builtin) -> None:
    then_branch, else_branch = (builtin.subgraph(builtin.option(f"{side}SubgraphIndex")) for side in ("then", "else"))
    builtin.finish("If", *builtin.inputs, then_branch=then_branch, else_branch=else_branch)


@_translates("WHILE")
def _while(builtin: Builtin) -> None:
    cond, body = (builtin.subgraph(builtin.option(f"{part}SubgraphIndex")) for part in ("cond", "body"))
    builtin.finish("While", *builtin.inputs, cond=cond, body=body)


@_translates("CALL_ONCE")
def _call_once(builtin: Builtin) -> None:
    index = builtin.option("initSubgraphIndex")
    builtin.finish("_CallOnce", f=builtin.subgraph(index), key=index)

"""What it takes to write an op, beyond the signature that reading it needs. A test holds it to TensorFlow's registry.

An entry reads `ops: inputs -> output`, and continues on indented lines. An input is a dtype, or the attribute that
holds one; `N*T` and `*T` are lists, as in `runtime/readers/op_signatures.py`. The output's name is how a function
refers to it. An op with several outputs has their names in its signature.
"""

import functools
import re
from typing import NamedTuple

TABLE = """
Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor IsFinite IsInf IsNan Lgamma Log Log1p Neg
    Reciprocal Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh ZerosLike: T -> y
AddN: N*T -> sum
BatchToSpaceND: T Tblock_shape Tcrops -> output
SpaceToBatchND: T Tblock_shape Tpaddings -> output
AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum
    Minimum Mod Mul NotEqual Pow RealDiv SigmoidGrad Sub TanhGrad TruncateDiv Xlogy: T T -> z
All Any: bool Tidx -> output
ArgMax ArgMin BroadcastTo Max Mean Min Prod ReverseV2 Sum: T Tidx -> output
Assert: bool *T ->
AvgPool AvgPool3D CheckNumerics Identity MaxPool MaxPool3D RandomStandardNormal RandomUniform Shape Size
    Unpack: T -> output
AvgPool3DGrad AvgPoolGrad Split: int32 T -> output
BatchDatasetV2: handle int64 bool -> handle
BatchMatMulV2 BiasAdd Conv2D Conv3D DepthwiseConv2dNative: T T -> output
Cast: SrcT -> y
ClipByValue MaxPoolGrad: T T T -> output
ConcatV2: N*T Tidx -> output
Const Placeholder: -> output
Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter: T int32 T -> output
Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput: int32 T T -> output
Conv3DBackpropInputV2: Tshape T T -> output
Cumprod Cumsum: T Tidx -> out
DatasetToSingleElement: handle -> components
DecodeImage: string -> image
Elu LeakyRelu Relu Relu6 Softplus: T -> activations
ExpandDims: T Tdim -> output
ExternalDataset: string string -> handle
Fill: index_type T -> output
GatherNd: Tparams Tindices -> output
GatherV2: Tparams Tindices Taxis -> output
If: Tcond *Tin -> output
LogSoftmax: T -> logsoftmax
LogicalAnd LogicalOr: bool bool -> z
LogicalNot: bool -> y
MapDataset: handle *Targuments -> handle
MatMul: T T -> product
MaxPool3DGrad: TInput TInput T -> output
NoOp: ->
OneHot: TI int32 T T -> output
Pack: N*T -> output
Pad: T Tpaddings -> output
PadV2: T Tpaddings T -> output
ParseExampleV2: string string string string string *Tdense ->
PreparePictures StringLower StringStrip TokenizeText: string -> output
Range: Tidx Tidx Tidx -> output
ReduceDataset: handle *Tstate *Targuments -> components
Relu6Grad ReluGrad: T T -> backprops
RepeatDataset TakeDataset: handle int64 -> handle
Reshape: T Tshape -> output
RestoreV2: string string string -> tensors
SaveSlices: string string string *T ->
ScaleAndTranslate: T int32 float32 float32 -> resized_images
SelectV2: bool T T -> output
ShuffleDataset: handle int64 int64 int64 -> handle
Slice: T Index Index -> output
Softmax: T -> softmax
SparseSoftmaxCrossEntropyWithLogits: T Tlabels ->
StatefulPartitionedCall: *Tin -> output
StatelessRandomNormal StatelessRandomUniform: T Tseed -> output
StridedSlice: T Index Index Index -> output
StridedSliceGrad: Index Index Index Index T -> output
TensorListFromTensor: element_dtype shape_type -> output_handle
TensorListGetItem: handle int32 Tshape -> item
TensorListReserve: shape_type int32 -> handle
TensorListSetItem: handle int32 element_dtype -> output_handle
TensorListStack: handle int32 -> tensor
TensorScatterAdd TensorScatterUpdate: T Tindices T -> output
TensorSliceDataset: *Toutput_types -> handle
Tile: T Tmultiples -> output
TopKV2: T Tk ->
Transpose: T Tperm -> y
UnsortedSegmentSum: T Tindices Tnumsegments -> output
While: *T -> output
"""


class Arguments(NamedTuple):
    inputs: tuple[str, ...]
    output: str


@functools.cache
def arguments_by_op() -> dict[str, Arguments]:
    entries = (re.split(":|->", entry) for entry in re.split(r"\n+(?=\S)", TABLE.strip()))
    return {
        op: Arguments(tuple(inputs.split()), output.strip()) for ops, inputs, output in entries for op in ops.split()
    }

"""The signatures of the ops that we run: TensorFlow's, which a test holds to its registry, FCP's and our own.

An entry reads `ops -> outputs; attributes`, and continues on indented lines.

An output is a dtype or the attribute that holds one. `N*T` is N outputs of one dtype, and `*T` is one for each dtype in
a list. An op with several such groups names them, as functions refer to them by name.

An attribute is `name:kind` or `name:kind=default`, and a plural kind is a list. Those that the outputs mention go
without saying, unless they have a default. Those that change nothing for us are left out.
"""

TABLE = """
Abs AccumulateNV2 Acos Acosh Add AddN AddV2 Asin Asinh Atan Atan2 Atanh BiasAddV1 BitwiseAnd BitwiseOr BitwiseXor Ceil
    ClipByValue Cos Cosh Div DivNoNan Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Inv InvGrad Invert LeftShift Lgamma Log
    Log1p Maximum Minimum Mod Mul MulNoNan Neg Pow RealDiv Reciprocal ReciprocalGrad RightShift Rint Round Rsqrt
    RsqrtGrad Select SelectV2 Sign Sin Sinh Sqrt SqrtGrad Square SquaredDifference Sub Tan Tanh TruncateDiv TruncateMod
    Xdivy Xlog1py Xlogy -> T
Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr ToBool -> bool
Equal NotEqual -> bool; incompatible_shape_error:bool=true
ApproximateEqual -> bool; tolerance:float=1e-5
Angle ComplexAbs Imag Real -> Tout; Tout:dtype=float32
Complex -> Tout; Tout:dtype=complex64
Conj -> T; T:dtype=complex64
FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D -> Tcomplex; Tcomplex:dtype=complex64
IRFFT IRFFT2D IRFFT3D -> Treal; Treal:dtype=float32
Cast -> DstT
Bitcast -> type

EuclideanNorm Max Mean Min Prod Sum -> T; keep_dims:bool=false
All Any -> bool; keep_dims:bool=false
ArgMax ArgMin -> output_type; output_type:dtype=int64
Cumprod Cumsum -> T; exclusive:bool=false reverse:bool=false

MatMul -> T; transpose_a:bool=false transpose_b:bool=false
BatchMatMul BatchMatMulV2 -> T; adj_x:bool=false adj_y:bool=false
BatchMatMulV3 -> Tout; adj_x:bool=false adj_y:bool=false
Einsum -> T; equation:text
MatrixBandPart MatrixDiag MatrixDiagPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiag MatrixSetDiagV3 -> T
MatrixInverse MatrixSolve -> T; adjoint:bool=false

Elu EluGrad L2Loss LogSoftmax Relu Relu6 Relu6Grad ReluGrad Selu SeluGrad Sigmoid SigmoidGrad Softmax Softplus
    SoftplusGrad Softsign SoftsignGrad TanhGrad -> T
LeakyRelu LeakyReluGrad -> T; T:dtype=float32 alpha:float=0.2
BiasAdd BiasAddGrad -> T; data_format:text=NHWC
SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits -> loss:T backprop:T
Conv2D Conv2DBackpropFilter Conv2DBackpropInput DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
    DepthwiseConv2dNativeBackpropInput -> T;
    strides:ints padding:text explicit_paddings:ints= dilations:ints=1,1,1,1 data_format:text=NHWC
Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2 -> T;
    strides:ints padding:text dilations:ints=1,1,1,1,1 data_format:text=NDHWC
MaxPool MaxPoolGrad -> T;
    T:dtype=float32 ksize:ints strides:ints padding:text explicit_paddings:ints= data_format:text=NHWC
AvgPool AvgPoolGrad -> T; ksize:ints strides:ints padding:text data_format:text=NHWC
AvgPool3D AvgPool3DGrad MaxPool3D -> T; ksize:ints strides:ints padding:text data_format:text=NDHWC
MaxPool3DGrad -> T; T:dtype=float32 ksize:ints strides:ints padding:text data_format:text=NDHWC
FusedBatchNormV3 -> y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U reserve_space_3:U;
    epsilon:float=1e-4 exponential_avg_factor:float=1 is_training:bool=true data_format:text=NHWC
FusedBatchNormGradV3 -> x_backprop:T scale_backprop:U offset_backprop:U reserve_space_4:U reserve_space_5:U;
    epsilon:float=1e-4 is_training:bool=true data_format:text=NHWC
CTCLoss -> loss:T gradient:T; T:dtype=float32
    preprocess_collapse_repeated:bool=false ctc_merge_repeated:bool=true ignore_longer_outputs_than_inputs:bool=false
CTCGreedyDecoder -> decoded_indices:int64 decoded_values:int64 decoded_shape:int64 log_probability:T;
    T:dtype=float32 merge_repeated:bool=false blank_index:int=-1

DecodeImage -> dtype; dtype:dtype=uint8 channels:int=0 expand_animations:bool=true
DecodePng DecodeWebP -> dtype; dtype:dtype=uint8 channels:int=0
DecodeAndCropJpeg DecodeJpeg -> uint8;
    channels:int=0 ratio:int=1 fancy_upscaling:bool=true try_recover_truncated:bool=false dct_method:text=
DecodeBmp -> uint8; channels:int=0
DecodeGif -> uint8
DecodeWav -> audio:float32 sample_rate:int32; desired_channels:int=-1 desired_samples:int=-1
ExtractJpegShape -> output_type; output_type:dtype=int32
AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV -> T; T:dtype=float32
ImageProjectiveTransformV2 ImageProjectiveTransformV3 -> dtype; interpolation:text fill_mode:text=CONSTANT
DepthToSpace SpaceToDepth -> T; block_size:int data_format:text=NHWC
ScaleAndTranslate -> float32; kernel_type:text=lanczos3 antialias:bool=true
ScaleAndTranslateGrad -> T; kernel_type:text=lanczos3 antialias:bool=true
ResizeArea -> float32; align_corners:bool=false
ResizeBicubic ResizeBilinear -> float32; align_corners:bool=false half_pixel_centers:bool=false
ResizeBicubicGrad ResizeBilinearGrad ResizeNearestNeighbor ResizeNearestNeighborGrad -> T;
    align_corners:bool=false half_pixel_centers:bool=false

BatchToSpaceND BroadcastTo Concat ConcatV2 ExpandDims Fill LinSpace OnesLike Pad PadV2 Reshape ReverseV2 Roll Slice
    SpaceToBatchND Tile Transpose ZerosLike -> T
Rank -> int32
Shape Size VariableShape LowerBound UpperBound -> out_type; out_type:dtype=int32
ShapeN -> N*out_type; out_type:dtype=int32
Empty -> dtype
Range -> Tidx; Tidx:dtype=int32
Squeeze -> T; squeeze_dims:ints=
BroadcastArgs InvertPermutation -> T; T:dtype=int32
BroadcastGradientArgs -> r0:T r1:T; T:dtype=int32
ConcatOffset -> N*shape_type; shape_type:dtype=int32
Pack -> T; axis:int=0
Unpack -> num*T; axis:int=0
Split SplitV -> num_split*T
MirrorPad MirrorPadGrad -> T; mode:text
ReverseSequence -> T; seq_dim:int batch_dim:int=0
StridedSlice StridedSliceGrad TensorStridedSliceUpdate -> T;
    begin_mask:int=0 end_mask:int=0 ellipsis_mask:int=0 new_axis_mask:int=0 shrink_axis_mask:int=0

DynamicStitch ParallelDynamicStitch ScatterNd SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum TensorScatterAdd
    TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd UnsortedSegmentSum Bincount -> T
Gather GatherNd -> Tparams
GatherV2 -> Tparams; batch_dims:int=0
OneHot -> T; axis:int=-1
DynamicPartition -> num_partitions*T
Where -> int64
InTopKV2 -> bool
TopKV2 -> values:T indices:index_type; index_type:dtype=int32
Unique -> y:T idx:out_idx; out_idx:dtype=int32
UniqueWithCounts -> y:T idx:out_idx count:out_idx; out_idx:dtype=int32
ListDiff -> out:T idx:out_idx; out_idx:dtype=int32
Bucketize -> int32; boundaries:floats
DenseBincount RaggedBincount SparseBincount -> T; binary_output:bool=false

SparseSegmentMean SparseSegmentMeanGrad SparseSegmentMeanWithNumSegments SparseSegmentSqrtN SparseSegmentSqrtNGrad
    SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumGrad SparseSegmentSumWithNumSegments
    SparseToDense -> T
SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2 SparseSegmentSumGradV2 -> output:T sorted_unique_indices:Tidx;
    Tidx:dtype=int32
SparseReorder -> output_indices:int64 output_values:T
SparseReshape -> output_indices:int64 output_shape:int64
SparseFillEmptyRows -> output_indices:int64 output_values:T empty_row_indicator:bool reverse_index_map:int64
SparseFillEmptyRowsGrad -> d_values:T d_default_value:T
SparseTensorDenseMatMul -> T; adjoint_a:bool=false adjoint_b:bool=false
SerializeManySparse SerializeSparse -> out_type; out_type:dtype=string
DeserializeSparse -> sparse_indices:int64 sparse_values:dtype sparse_shape:int64; Tserialized:dtype=string
RaggedTensorToTensor -> T; row_partition_types:texts
RaggedTensorToSparse -> sparse_indices:int64 sparse_values:T sparse_dense_shape:int64
RaggedRange -> rt_nested_splits:Tsplits rt_dense_values:T; T:dtype=int32 Tsplits:dtype=int64
RaggedGather -> output_nested_splits:OUTPUT_RAGGED_RANK*Tsplits output_dense_values:Tvalues; Tsplits:dtype=int64
RaggedTensorToVariant -> handle; batched_input:bool
RaggedTensorFromVariant -> output_nested_splits:output_ragged_rank*Tsplits output_dense_values:Tvalues;
    Tsplits:dtype=int64

StringStrip -> string
StringLower StringUpper -> string; encoding:text=
StringLength -> int32; unit:text=BYTE
Substr -> string; unit:text=BYTE
StringJoin -> string; separator:text=
ReduceJoin -> string; keep_dims:bool=false separator:text=
StringSplit -> indices:int64 values:string shape:int64; skip_empty:bool=true
StringSplitV2 -> indices:int64 values:string shape:int64; maxsplit:int=-1
StringNGrams -> ngrams:string ngrams_splits:Tsplits; Tsplits:dtype=int64
    separator:text ngram_widths:ints left_pad:text right_pad:text pad_width:int preserve_short_sequences:bool
RegexFullMatch -> bool
RegexReplace -> string; replace_global:bool=true
StaticRegexFullMatch -> bool; pattern:text
StaticRegexReplace -> string; pattern:text rewrite:text replace_global:bool=true
StringToNumber -> out_type; out_type:dtype=float32
AsString -> string; precision:int=-1 width:int=-1 fill:text= scientific:bool=false shortest:bool=false
StringFormat -> string; template:text=%s placeholder:text=%s summarize:int=3
DecodeRaw -> out_type; little_endian:bool=true
UnicodeDecode -> row_splits:Tsplits char_values:int32; Tsplits:dtype=int64
    input_encoding:text errors:text=replace replacement_char:int=65533 replace_control_characters:bool=false
UnicodeEncode -> string; output_encoding:text errors:text=replace replacement_char:int=65533
StringToHashBucket StringToHashBucketFast -> int64; num_buckets:int
StringToHashBucketStrong -> int64; num_buckets:int key:ints
Fingerprint -> uint8
SparseCross -> output_indices:int64 output_values:out_type output_shape:int64;
    N:int hashed_output:bool num_buckets:int hash_key:int
SparseCrossV2 -> output_indices:int64 output_values:string output_shape:int64; N:int

ParseExample -> sparse_indices:Nsparse*int64 sparse_values:*sparse_types sparse_shapes:Nsparse*int64
    dense_values:*Tdense; dense_shapes:shapes
ParseExampleV2 -> sparse_indices:num_sparse*int64 sparse_values:*sparse_types sparse_shapes:num_sparse*int64
    dense_values:*Tdense ragged_values:*ragged_value_types ragged_row_splits:*ragged_split_types; dense_shapes:shapes
ParseSingleExample -> sparse_indices:num_sparse*int64 sparse_values:*sparse_types sparse_shapes:num_sparse*int64
    dense_values:*Tdense; sparse_keys:texts dense_keys:texts dense_shapes:shapes
ParseExampleDataset ParseExampleDatasetV2 -> handle; dense_keys:texts Tdense:dtypes dense_shapes:shapes
    sparse_keys:texts sparse_types:dtypes ragged_keys:texts= ragged_value_types:dtypes=
ParseSequenceExampleV2 -> context_sparse_indices:Ncontext_sparse*int64 context_sparse_values:*context_sparse_types
    context_sparse_shapes:Ncontext_sparse*int64 context_dense_values:*Tcontext_dense
    context_ragged_values:*context_ragged_value_types context_ragged_row_splits:*context_ragged_split_types
    feature_list_sparse_indices:Nfeature_list_sparse*int64 feature_list_sparse_values:*feature_list_sparse_types
    feature_list_sparse_shapes:Nfeature_list_sparse*int64 feature_list_dense_values:*feature_list_dense_types
    feature_list_dense_lengths:Nfeature_list_dense*int64 feature_list_ragged_values:*feature_list_ragged_value_types
    feature_list_ragged_outer_splits:*feature_list_ragged_split_types
    feature_list_ragged_inner_splits:*feature_list_ragged_split_types;
    Ncontext_sparse:int=0 context_sparse_types:dtypes= Tcontext_dense:dtypes= context_dense_shapes:shapes=
    context_ragged_value_types:dtypes= context_ragged_split_types:dtypes=
    Nfeature_list_sparse:int=0 feature_list_sparse_types:dtypes=
    Nfeature_list_dense:int=0 feature_list_dense_types:dtypes= feature_list_dense_shapes:shapes=
    feature_list_ragged_value_types:dtypes= feature_list_ragged_split_types:dtypes=

RandomStandardNormal RandomUniform TruncatedNormal -> dtype; seed:int=0 seed2:int=0
RandomUniformInt -> Tout; seed:int=0 seed2:int=0
RandomShuffle -> T; seed:int=0 seed2:int=0
StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformV2 StatelessTruncatedNormal
    StatelessTruncatedNormalV2 -> dtype; dtype:dtype=float32
StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomUniformInt StatelessRandomUniformIntV2 -> dtype
StatelessMultinomial -> output_dtype; output_dtype:dtype=int64
StatelessShuffle -> T
StatelessRandomGetAlg -> int32
StatelessRandomGetKeyCounter -> key:uint64 counter:uint64
StatelessRandomGetKeyCounterAlg -> key:uint64 counter:uint64 alg:int32
Timestamp -> float64

Const -> dtype; value:tensor
Placeholder -> dtype; shape:shape=unknown
PlaceholderV2 -> dtype; shape:shape
PlaceholderWithDefault FakeParam -> dtype
DeepCopy GuaranteeConst Identity PreventGradient Print RefIdentity Snapshot StopGradient -> T
IdentityN -> *T
Assert NoOp PrintV2 ->
CheckNumerics CheckNumericsV2 -> T; message:text
EnsureShape -> T; shape:shape
PartitionedCall StatefulPartitionedCall -> *Tout; f:function
If StatelessIf -> *Tout; then_branch:function else_branch:function
Case StatelessCase -> *Tout; branches:functions
While StatelessWhile -> *T; cond:function body:function
Switch RefSwitch -> output_false:T output_true:T
Merge RefMerge -> output:T value_index:int32
Enter Exit NextIteration RefEnter RefExit RefNextIteration -> T
LoopCond -> bool

VarHandleOp -> handle; container:text= shared_name:text= shape:shape
ReadVariableOp ResourceGatherNd -> dtype
ResourceGather -> dtype; batch_dims:int=0
IsVariableInitialized VarIsInitializedOp -> bool
AssignVariableOp -> ; validate_shape:bool=false
AssignAddVariableOp AssignSubVariableOp DestroyResourceOp DisableCopyOnRead ResourceApplyGradientDescent
    ResourceScatterAdd ResourceScatterMax ResourceScatterMin ResourceScatterSub ResourceScatterUpdate
    ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub ResourceScatterNdUpdate ->
ResourceApplyAdam ResourceApplyKerasMomentum ResourceApplyMomentum -> ; use_nesterov:bool=false
Variable VariableV2 -> dtype; container:text= shared_name:text= shape:shape
Assign -> T; validate_shape:bool=true
AssignAdd AssignSub ApplyGradientDescent ScatterAdd ScatterMax ScatterMin ScatterSub ScatterUpdate
    ScatterNdAdd ScatterNdMax ScatterNdMin ScatterNdSub ScatterNdUpdate -> T
ApplyAdam ApplyMomentum -> T; use_nesterov:bool=false

HashTableV2 MutableHashTableV2 -> handle; shared_name:text=
AnonymousHashTable AnonymousMutableHashTable -> handle
InitializeTableV2 LookupTableImportV2 LookupTableInsertV2 LookupTableRemoveV2 ->
LookupTableFindV2 -> Tout
LookupTableSizeV2 -> int64
LookupTableExportV2 -> keys:Tkeys values:Tvalues

EmptyTensorList TensorListReserve -> handle; element_dtype:dtype
TensorListFromTensor TensorListPushBack TensorListResize TensorListScatterIntoExistingList TensorListScatterV2
    TensorListSplit -> handle
TensorListSetItem -> handle; resize_if_index_out_of_bounds:bool=false
TensorListGather TensorListGetItem -> element_dtype
TensorListStack -> element_dtype; num_elements:int=-1
TensorListPopBack -> output_handle:handle tensor:element_dtype
TensorListConcatV2 -> tensor:element_dtype lengths:int64
TensorListLength -> int32
TensorListElementShape -> shape_type

AssertCardinalityDataset BatchDataset BatchDatasetV2 CacheDataset CacheDatasetV2 ConcatenateDataset
    DummyIterationCounter DummyMemoryCache DummySeedGenerator FinalizeDataset MaxIntraOpParallelismDataset ModelDataset
    OptimizeDataset OptimizeDatasetV2 OptionsDataset PaddedBatchDatasetV2 ParallelBatchDataset PrefetchDataset
    PrivateThreadPoolDataset RepeatDataset RewriteDataset ShardDataset SkipDataset TakeDataset TensorDataset
    TensorSliceDataset UnbatchDataset WindowDataset ZipDataset -> handle
RangeDataset -> handle; output_types:dtypes
ShuffleDataset ShuffleDatasetV3 -> handle; reshuffle_each_iteration:bool=true
FlatMapDataset InterleaveDataset MapAndBatchDataset MapDataset ParallelInterleaveDatasetV4 ParallelMapDataset
    ParallelMapDatasetV2 -> handle; f:function Targuments:dtypes
FilterDataset TakeWhileDataset -> handle; predicate:function Targuments:dtypes
ScanDataset -> handle; f:function Tstate:dtypes Targuments:dtypes
GroupByWindowDataset -> handle; key_func:function reduce_func:function window_size_func:function
    Tkey_func_other_arguments:dtypes Treduce_func_other_arguments:dtypes
ReduceDataset -> *output_types; f:function Tstate:dtypes Targuments:dtypes
DatasetToSingleElement IteratorGetNext IteratorGetNextSync OptionalGetValue -> *output_types
AnonymousIterator AnonymousIteratorV3 IteratorGetNextAsOptional OptionalFromValue OptionalNone -> handle
AnonymousIteratorV2 -> handle:handle deleter:handle
Iterator IteratorV2 -> handle; shared_name:text
OptionalHasValue -> bool
DeleteIterator DeleteMemoryCache DeleteRandomSeedGenerator DeleteSeedGenerator MakeIterator ->

Restore RestoreSlice -> dt
RestoreV2 -> *dtypes
ReadFile -> string
Save SaveSlices WriteFile ->

ExternalDataset -> handle
AppendSlices DeleteDir DeleteFile MergeAppendedSlices ->
CRC32 -> uint32
DictionaryLookup DictionarySize -> int64; dictionary_description_proto:text=
DictionaryReverseLookup -> string; dictionary_description_proto:text=
CreateTaskEligibilityInfo ExampleSelectorFuser MakeSlicesSelectorExampleSelector TensorName -> string

TokenizeText -> int64; tokenizer:text max_length:int prefix:ints= suffix:ints= keep_end:bool=false
    split_special_tokens:bool=false
PreparePictures -> float32; resize:ints crop:ints resample:int scale:floats offset:floats
"""

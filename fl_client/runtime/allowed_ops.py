"""The TensorFlow ops that a plan may use, on the tensorflow engine and as the lite engine's fallback.

They are those that we have kernels for, and these. None reaches a file, the network, Python or
another session. The file ops among our kernels always run as ours, inside the run's workspace.
"""

import fnmatch
import functools
import re

from fl_client.runtime.kernels import KERNELS

_MATHEMATICS = """
    ApproxTopK BandedTriangularSolve Bessel* Betainc Cholesky* ConjugateTranspose Cross CumulativeLogsumexp Dawsn Diag
    DiagPart Digamma Eig Erfinv Expint FFT* Fresnel* HistogramFixedWidth IFFT* IRFFT* Igamma* InTopK IsotonicRegression
    LogMatrixDeterminant Lu Matrix* Ndtri NextAfter NthElement Polygamma PopulationCount Qr RFFT* SelfAdjointEig* Spence
    Svd TopK Tridiagonal* Zeta
"""
_ARRAYS = """
    BatchToSpace Const DataFormatDimMap DataFormatVecPermute Dequantize EditDistance FakeParam FakeQuantWith*
    GuaranteeConst InplaceAdd InplaceSub InplaceUpdate Placeholder PlaceholderV2 QuantizeAndDequantize* QuantizeV2
    Reverse Segment*V2 SpaceToBatch ToBool UniqueV2 UniqueWithCountsV2 UnravelIndex *SetOperation SetSize
    *CountSparseOutput DeserializeManySparse RaggedCross RaggedFillEmptyRows* RaggedTensorToVariantGradient SparseAdd*
    SparseConcat SparseCross* SparseDenseCwise* SparseMatMul SparseReduce* SparseSlice* SparseSoftmax SparseSparseM*
    SparseSplit SparseTensorDenseAdd
"""
_NETWORKS = """
    BlockLSTM* CTC* ComputeAccidentalHits Conv Conv2DBackprop* Conv3DBackprop* Dilation2D* Fractional*Pool*
    FusedBatchNorm* GRUBlockCell* LRN* LSTMBlockCell* MaxPool*
"""
_MEDIA_AND_TEXT = """
    AudioSpectrogram CombinedNonMaxSuppression CropAndResize* DecodeBase64 DecodeCSV DecodeJSONExample DecodePaddedRaw
    EncodeBase64 EncodeJpeg* EncodePng EncodeWav ExtractGlimpse* ExtractImagePatches ExtractVolumePatches Mfcc
    NonMaxSuppression* ParseSequenceExample ParseSingleSequenceExample ParseTensor SerializeTensor ShardedFilename
    UnicodeDecodeWithOffsets UnicodeScript UnicodeTranscode UnsortedSegmentJoin
"""
_RANDOM = """
    AllCandidateSampler LearnedUnigramCandidateSampler LogUniformCandidateSampler Multinomial
    ParameterizedTruncatedNormal RandomGamma* RandomIndexShuffle RandomPoisson* RngReadAndSkip RngSkip
    SampleDistortedBoundingBox* StatefulRandomBinomial StatefulStandardNormal* StatefulTruncatedNormal StatefulUniform*
    StatelessParameterizedTruncatedNormal StatelessRandom* StatelessSampleDistortedBoundingBox Timestamp
    UniformCandidateSampler
"""
_STATE = """
    Apply* Assign AssignAdd AssignSub CountUpTo DestroyTemporaryVariable DisableCopyOnRead IsVariableInitialized
    ResourceApply* ResourceCountUpTo ResourceScatter* ResourceSparseApply* ResourceStridedSliceAssign Scatter*
    SparseApply* StridedSliceAssign TemporaryVariable Variable VariableV2
    AnonymousMutable*HashTable* EmptyTensorMap HashTable InitializeTable InitializeTableFromDataset LookupTable*
    Mutable*HashTable* StackCloseV2 StackPopV2 StackPushV2 StackV2 TensorArray* TensorList* TensorMap*
"""
_CONTROL = """
    ControlTrigger Enter Exit For LoopCond MapDefun Merge NextIteration RefEnter RefExit RefIdentity RefMerge
    RefNextIteration RefSwitch Switch
"""
_DATASETS = """
    AnonymousMemoryCache AnonymousRandomSeedGenerator AnonymousSeedGenerator DatasetCardinality
    DenseToSparseBatchDataset DirectedInterleaveDataset GroupByReducerDataset IgnoreErrorsDataset OneShotIterator
    PaddedBatchDataset ParallelFilterDataset ParallelInterleaveDataset* RandomDataset* RebatchDataset* SamplingDataset
    ShuffleAndRepeatDataset* ShuffleDatasetV2 SlidingWindowDataset SparseTensorSliceDataset UniqueDataset
    UnwrapDatasetVariant WrapDatasetVariant
"""


@functools.cache
def _allowed() -> re.Pattern[str]:
    ours = (name for kernel in KERNELS.values() for name in kernel.names if not name.startswith("_"))
    others = (_MATHEMATICS + _ARRAYS + _NETWORKS + _MEDIA_AND_TEXT + _RANDOM + _STATE + _CONTROL + _DATASETS).split()
    return re.compile("|".join(map(fnmatch.translate, [*ours, *others])))


def is_allowed(op: str) -> bool:
    return op.isalnum() and bool(_allowed().match(op))

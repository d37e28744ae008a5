"""FCP's custom ops that touch no file. `datasets` and `checkpoint_io` have the others."""

import functools

import attrs
import google_crc32c
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import INT64, STRING, Tensor, string_scalar
from fl_client.datasets.provider import parse_selector
from fl_client.datasets.selectors import SLICES_URI
from fl_client.proto import dictionary_pb2, plan_pb2
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.runtime.ir import text_bytes
from fl_client.runtime.kernels.registry import computes
from fl_client.runtime.kernels.text import each

_SLICES_SELECTOR_TYPE = "type.googleapis.com/google.internal.federated.plan.SlicesSelector"


@computes("CRC32")
def crc32(x: Tensor) -> Tensor:
    """The CRC-32C of a tensor's bytes. Of strings, FCP hashes its in-memory pointers instead."""
    return np.array(google_crc32c.value(b"".join(x.flat) if x.dtype == STRING else x.tobytes()), np.uint32)


@attrs.frozen
class _Dictionary:
    tokens: list[bytes]
    ids: dict[bytes, int]
    first_id: int
    unknown_id: int


@functools.lru_cache(maxsize=8)
def _dictionary(serialized: str) -> _Dictionary:
    description = dictionary_pb2.Dictionary.FromString(text_bytes(serialized))
    if not description.vocabulary.HasField("index"):
        raise KernelError("the dictionary has no vocabulary")
    special, tokens = description.special_ids, list(description.vocabulary.index.tokens)
    first_id = max(special.unknown, special.sequence_start, special.sequence_end, -1) + 1
    return _Dictionary(tokens, {token: id_ for id_, token in enumerate(tokens, first_id)}, first_id, special.unknown)


@computes("DictionarySize", takes=["dictionary_description_proto"])
def dictionary_size(*, dictionary_description_proto: str = "") -> Tensor:
    dictionary = _dictionary(dictionary_description_proto)
    return np.array(len(dictionary.ids) + dictionary.first_id, INT64)


@computes("DictionaryLookup", takes=["dictionary_description_proto"])
def dictionary_lookup(tokens: Tensor, *, dictionary_description_proto: str = "") -> Tensor:
    dictionary = _dictionary(dictionary_description_proto)
    return each(lambda token: dictionary.ids.get(token, dictionary.unknown_id), tokens, dtype=INT64)


@computes("DictionaryReverseLookup", takes=["dictionary_description_proto"])
def dictionary_reverse_lookup(ids: Tensor, *, dictionary_description_proto: str = "") -> Tensor:
    dictionary = _dictionary(dictionary_description_proto)
    tokens = dictionary.tokens
    return each(lambda position: tokens[position] if 0 <= position < len(tokens) else b"", ids - dictionary.first_id)


@computes("ExampleSelectorFuser")
def fuse_resumption_token(selector: Tensor, type_url: Tensor, content: Tensor) -> Tensor:
    fused = parse_selector(selector.item())
    fused.resumption_token.type_url, fused.resumption_token.value = type_url.item().decode(), content.item()
    return string_scalar(fused.SerializeToString())


@computes("MakeSlicesSelectorExampleSelector")
def make_slices_selector(served_at_id: Tensor, keys: Tensor) -> Tensor:
    criteria = plan_pb2.SlicesSelector(served_at_id=served_at_id.item().decode(), keys=keys.ravel().tolist())
    selector = plan_pb2.ExampleSelector(collection_uri=SLICES_URI)
    selector.criteria.type_url, selector.criteria.value = _SLICES_SELECTOR_TYPE, criteria.SerializeToString()
    return string_scalar(selector.SerializeToString())


@computes("CreateTaskEligibilityInfo")
def create_task_eligibility_info(version: Tensor, names: Tensor, weights: Tensor) -> Tensor:
    if names.ndim != 1 or names.shape != weights.shape:
        raise KernelError("the task names and weights must be vectors of one length")
    info = plan_pb2.TaskEligibilityInfo(version=version.item())
    for name, weight in zip(names.tolist(), weights.tolist(), strict=True):
        info.task_weights.add(task_name=name.decode(), weight=weight)
    return string_scalar(info.SerializeToString())


@computes("TensorName", shape_only_inputs=[0], takes=["node_def"])
def tensor_name(_tensor: Tensor, *, node_def: NodeDef) -> Tensor:
    return string_scalar(node_def.inputs[0].encode())

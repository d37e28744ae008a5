"""Finds the bad ones among examples that are already serialized, which no table's rules have seen."""

import contextlib
import math
from collections.abc import Callable, Generator, Sequence

from google.protobuf.message import DecodeError

from fl_client.datasets.features import FeatureSpec
from fl_client.proto.example_pb2 import Feature, SequenceExample
from fl_client.stores.tables.bad_rows import Tally
from fl_client.stores.tables.columns import expectations, size_of

_DTYPE_KINDS = {Feature.Strings: "O", Feature.Floats: "f", Feature.Ints: "i"}


def sound_examples(
    read: Callable[[Tally], Generator[bytes, None, None]], features: Sequence[FeatureSpec] | None, tally: Tally
) -> Generator[bytes, None, None]:
    """Those that the plan can parse, and whose numbers are finite. Without a plan, only the numbers count."""
    with contextlib.closing(read(tally)) as examples:
        for number, example in enumerate(examples, 1):
            try:
                problem = _problem(SequenceExample.FromString(example), features)  # an Example has no sequences
            except DecodeError:
                problem = "is no tf.train.Example" if features else None
            if problem:
                tally.reject(f"example {number} {problem}.")
            else:
                yield example


def _problem(example: SequenceExample, features: Sequence[FeatureSpec] | None) -> str | None:
    context = example.context.serialized
    for feature in features or ():
        if feature.layout != "sequence" and not _fits(Feature.FromString(context.get(feature.name, b"")), feature):
            return f"does not have {expectations([feature])}"
    names = None if features is None else {feature.name for feature in features}
    parts = [part for name, part in context.items() if names is None or name in names]
    for name, steps in example.sequences.by_name.items():
        if names is None or name in names:
            parts += steps.serialized
    is_finite = all(math.isfinite(sum(Feature.FromString(part).floats.values)) for part in parts)
    return None if is_finite else "has NaN or infinity"


def _fits(found: Feature, feature: FeatureSpec) -> bool:
    if (kind := found.WhichOneof("kind")) is None:
        return not feature.required
    listed = getattr(found, kind)
    return _DTYPE_KINDS[type(listed)] == feature.dtype.kind and size_of(feature) in (None, len(listed.values))

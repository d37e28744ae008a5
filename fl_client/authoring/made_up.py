"""Examples for a plan whose features are known, but not their meaning."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fl_client.common.tensors import STRING, strings
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables.examples import serialize

INTEGER_CHOICES = ((0, 1), (1,), (0,))
"""In the order to try them. Any table has rows 0 and 1, but a mask may need ones, and a single class zeros."""
_VARYING_SIZE = 2


def made_up_examples(
    features: Sequence[FeatureSpec],
    count: int,
    integers: Sequence[int],
    words: Sequence[str],
    label_texts: Mapping[str, Sequence[str]],
    seed: int,
) -> list[bytes]:
    """Floats lie between 0 and 1, which suits every label. Other texts than labels are `words`, or else numerals."""
    rng = np.random.default_rng(seed)

    def values(feature: FeatureSpec) -> Any:
        shape = [_VARYING_SIZE if size < 0 else size for size in feature.shape]
        if feature.dtype.kind == "f":
            drawn = rng.uniform(0.05, 0.95, shape)
        else:
            texts = strings(str(each).encode() for each in label_texts.get(feature.name) or words or integers)
            drawn = np.array(rng.choice(texts if feature.dtype == STRING else integers, shape), feature.dtype)
        return [np.ravel(step) for step in drawn] if feature.layout == "sequence" else np.ravel(drawn)

    unique = {(feature.name, feature.layout == "sequence"): feature for feature in features}.values()
    return [serialize([(feature, values(feature)) for feature in unique]) for _ in range(count)]

"""Frozen weights as part of the plan: constant inputs, which neither of its graphs holds."""

import copy
import hashlib
from collections.abc import Mapping

import attrs
import numpy as np

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor, describe, dtype_number, shape_to_proto
from fl_client.plan.state_names import DIGEST
from fl_client.proto import plan_pb2

MISMATCH_FIX = "Use the model that the plan was built from, and a server state of that plan."
_PREFIX = "frozen/"
_INT8_LIMIT = 127
_MOST_BYTES = 2000 << 20
"""A plan is one protocol buffer, which holds less than 2 GiB. The rest is for the graphs."""


def digest(weights: Mapping[str, Tensor]) -> Tensor:
    """An int64 scalar that stands for the weights' names and values."""
    hashed = hashlib.sha256()
    for name, weight in sorted(weights.items()):
        hashed.update(f"{name} {describe(weight.dtype, weight.shape)}".encode())
        hashed.update(weight.tobytes())
    return np.frombuffer(hashed.digest(), "<i8", count=1).reshape(())


def check_digest(state: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
    """Refuses a server's state that was trained on other frozen weights than these."""
    if DIGEST in state and digest(weights) != state[DIGEST]:
        raise InvalidArgumentError(f"The model's frozen weights are not those that the plan embeds. {MISMATCH_FIX}")


@attrs.frozen
class _Stored:
    """A weight as it is, or as integers and the scale of each channel."""

    values: Tensor
    scale: Tensor | None = None


class FrozenWeights:
    """The weights that a plan embeds. It adds a placeholder for each stored tensor to the current graph."""

    def __init__(self, weights: Mapping[str, Tensor], channel_axes: Mapping[str, int], dtype: str | None) -> None:
        self.digest = digest(weights) if weights else None
        self._stored = {
            name: _as_int8(name, weight, channel_axes.get(name, -1)) if dtype == "int8" else _Stored(weight)
            for name, weight in weights.items()
        }
        self._constants: dict[str, Tensor] = {}
        self._feeds = {name: self._feed(name, each.values) for name, each in self._stored.items()}
        self._scale_feeds = {
            name: self._feed(f"{name}_scale", each.scale)
            for name, each in self._stored.items()
            if each.scale is not None
        }
        if (size := sum(each.nbytes for each in self._constants.values())) > _MOST_BYTES:
            raise InvalidArgumentError(
                f"The frozen weights take {size >> 20:,} MiB, and a plan holds {_MOST_BYTES >> 20:,}. "
                "Use `frozen_dtype='int8'`, or a smaller model."
            )

    def _feed(self, name: str, value: Tensor) -> Symbol:
        feed = ops.placeholder(value.dtype, value.shape, _PREFIX + name)
        self._constants[feed.name] = value
        return feed

    def in_current_graph(self) -> "FrozenWeights":
        """The same weights for another graph of the plan, whose placeholders get the same names."""

        def again(feeds: Mapping[str, Symbol]) -> dict[str, Symbol]:
            return {key: ops.placeholder(x.dtype, x.shape, x.name.removesuffix(":0")) for key, x in feeds.items()}

        twin = copy.copy(self)
        twin._feeds, twin._scale_feeds = again(self._feeds), again(self._scale_feeds)
        return twin

    def read(self) -> dict[str, Symbol]:
        """The weights as tensors. Within a step, a runtime can fuse an int8 weight's scaling into what uses it."""
        scaled = {name: ops.cast(self._feeds[name], np.float32) * scale for name, scale in self._scale_feeds.items()}
        return self._feeds | scaled

    def values(self) -> dict[str, Tensor]:
        """What `read` computes."""
        return {name: x.values if x.scale is None else x.values * x.scale for name, x in self._stored.items()}

    def add_to(self, spec: plan_pb2.TensorflowSpec) -> None:
        for name, value in self._constants.items():
            constant = spec.constant_inputs[name]
            constant.dtype, constant.content = dtype_number(value.dtype), value.tobytes()
            constant.shape.CopyFrom(shape_to_proto(value.shape))


def _as_int8(name: str, weight: Tensor, channel_axis: int) -> _Stored:
    """Symmetric, by channel. Vectors stay as they are, also those with further axes of size 1."""
    if weight.dtype != np.float32 or sum(size > 1 for size in weight.shape) < 2 or not weight.size:
        return _Stored(weight)
    others = tuple(axis for axis in range(weight.ndim) if axis != channel_axis % weight.ndim)
    scale = np.abs(weight).max(others, keepdims=True) / np.float32(_INT8_LIMIT)
    if not np.isfinite(scale).all():
        raise InvalidArgumentError(
            f"The frozen weight {name} holds NaN or infinity, which int8 cannot. Leave `frozen_dtype=` out."
        )
    steps = np.rint(weight / np.where(scale > 0, scale, 1))
    return _Stored(steps.clip(-_INT8_LIMIT, _INT8_LIMIT).astype(np.int8), scale)

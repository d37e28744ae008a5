"""The server trusts no update. This is what one must pass before it is aggregated."""

import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from fl_client import checkpoints
from fl_client.common.errors import CheckpointError
from fl_client.common.tensors import PACKED_FIELDS, Tensor, describe
from fl_client.plan.update_names import TOTALS_PREFIX, WEIGHT
from fl_client.runtime.analysis import CheckpointTensor
from fl_client.server.phase import BadUpdateError

_ROUNDING = 1e-3
"""By how much of itself an honest client's norm may exceed the bound."""
_SPARE_BYTES, _BYTES_PER_TENSOR, _VARINT_BYTES, _BYTES_IF_UNKNOWN = 1 << 18, 1 << 10, 10, 64 << 20


@attrs.frozen
class UpdateCheck:
    tensors: Sequence[CheckpointTensor]
    norms: Mapping[tuple[str, ...], float]
    """The most that the joint L2 norm of each group of tensors may be."""
    size_limit: int | None = None
    """For a plan whose tensors have no fixed size."""

    @property
    def most_bytes(self) -> int:
        """How large an honest update can be. It may hold a few tensors that the server does not read."""
        if self.size_limit:
            return self.size_limit
        size = _SPARE_BYTES
        for tensor in self.tensors:
            if tensor.dtype is None or tensor.dtype.hasobject or tensor.shape is None or -1 in tensor.shape:
                return _BYTES_IF_UNKNOWN
            is_packed = tensor.dtype.name in PACKED_FIELDS
            size += _BYTES_PER_TENSOR + math.prod(tensor.shape) * (
                tensor.dtype.itemsize if is_packed else _VARINT_BYTES
            )
        return size + size // 4

    def decode(self, content: bytes, *, is_noisy: bool = False) -> dict[str, Tensor]:
        """Raises BadUpdateError, which quotes none of the update's own names or values."""
        if self.size_limit and len(content) > self.size_limit:
            raise BadUpdateError(f"The update has over {self.size_limit:,} bytes. Build the query with `max_groups=`.")
        try:
            update = checkpoints.decode(content, "")
        except CheckpointError:
            raise BadUpdateError("The update is not a whole checkpoint.") from None
        if is_noisy:
            update = _without_spoilt_totals(update)
        for wanted in self.tensors:
            if (tensor := update.get(wanted.name)) is None:
                raise BadUpdateError(f"The update has no tensor {wanted.name!r}.")
            if (wanted.dtype is not None and tensor.dtype != wanted.dtype) or not wanted.accepts(tensor.shape):
                raise BadUpdateError(f"Tensor {wanted.name!r} is not {describe(wanted.dtype, wanted.shape)}.")
            if not is_finite(tensor):
                raise BadUpdateError(f"Tensor {wanted.name!r} is NaN or infinite.")
        for names, bound in self.norms.items():
            group = [update[name] for name in names if name in update and update[name].dtype.kind == "f"]
            slack = max([_ROUNDING, *(2 * float(np.finfo(tensor.dtype).eps) for tensor in group)])
            if not math.sqrt(sum(map(_sum_of_squares, group))) <= bound * (1 + slack):
                raise BadUpdateError(f"The update's norm exceeds the plan's clipping norm of {bound:g}.")
        if is_noisy and not np.array_equal(update.get(WEIGHT, 1), 1):
            raise BadUpdateError("The update's weight is not 1, as a plan with noise needs.")
        return update


def _without_spoilt_totals(update: dict[str, Tensor]) -> dict[str, Tensor]:
    """Older plans send NaN totals if training diverges. To refuse those would let the data change the divisor."""
    totals = {name: tensor for name, tensor in update.items() if name.startswith(TOTALS_PREFIX)}
    if all(map(is_finite, totals.values())):
        return update
    return update | {name: np.zeros_like(tensor) for name, tensor in totals.items()}


def is_finite(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "fc" or bool(np.isfinite(tensor).all())


def _sum_of_squares(tensor: Tensor) -> float:
    flat = tensor.reshape(-1)
    return float(np.einsum("i,i", flat, flat, dtype=float))

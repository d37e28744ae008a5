"""Running sums and means of the clients' updates."""

from collections.abc import Mapping, Sequence

import numpy as np

from fl_client import checkpoints
from fl_client.common.errors import CheckpointError, InvalidArgumentError
from fl_client.common.tensors import Tensor, describe, dtype_number, fits, shape_from_proto
from fl_client.proto import plan_pb2, tensor_pb2
from fl_client.server.phase import RejectedUpdateError

_ARGUMENT_COUNTS = {"federated_sum": 1, "federated_mean": 1, "federated_weighted_mean": 2}


class Aggregation:
    def __init__(self, aggregators: Sequence[plan_pb2.ServerPhaseV2.Aggregator]) -> None:
        self._running = list(map(_Running, aggregators))

    def add(self, update: bytes) -> None:
        """All of the update, or none of it."""
        try:
            tensors = checkpoints.decode(update, "The update")
        except CheckpointError as error:
            raise RejectedUpdateError(str(error)) from None
        terms = [running.term(tensors) for running in self._running]
        for running, term in zip(self._running, terms, strict=True):
            running.add(*term)

    def result(self) -> dict[str, Tensor]:
        return {running.name: running.result() for running in self._running}


class _Running:
    def __init__(self, aggregator: plan_pb2.ServerPhaseV2.Aggregator) -> None:
        intrinsic, arguments = aggregator.intrinsic_uri, aggregator.intrinsic_args
        if intrinsic not in _ARGUMENT_COUNTS:
            raise InvalidArgumentError(
                f"The plan aggregates with {intrinsic!r}. Only {', '.join(_ARGUMENT_COUNTS)} are supported."
            )
        is_from_clients = all(argument.HasField("input_tensor") for argument in arguments)
        if (len(arguments), len(aggregator.output_tensors), is_from_clients) != (_ARGUMENT_COUNTS[intrinsic], 1, True):
            raise InvalidArgumentError(
                f"The plan's {intrinsic} must take {_ARGUMENT_COUNTS[intrinsic]} of the update's tensors and give one."
            )
        self.name = aggregator.output_tensors[0].name
        self._specs = [argument.input_tensor for argument in arguments]
        self._is_mean = intrinsic != "federated_sum"
        self._total: Tensor | None = None
        self._weight = 0.0

    def term(self, tensors: Mapping[str, Tensor]) -> tuple[Tensor, float]:
        value, *weights = (_checked(tensors, spec) for spec in self._specs)
        if self._total is not None and value.shape != self._total.shape:
            raise RejectedUpdateError(f"Tensor {self._specs[0].name!r} does not have the other clients' shape.")
        if weights and not (weights[0].size == 1 and 0 < weights[0].item() < np.inf):
            raise RejectedUpdateError(f"The weight {self._specs[1].name!r} is not one positive number.")
        return value, weights[0].item() if weights else 1

    def add(self, value: Tensor, weight: float) -> None:
        if self._total is None:  # in double precision, so that thousands of clients lose nothing to rounding
            self._total, self._dtype = (
                np.zeros(value.shape, float if self._is_mean or value.dtype.kind == "f" else value.dtype),
                value.dtype,
            )
        self._total += value if weight == 1 else np.multiply(value, weight, dtype=float)
        self._weight += weight

    def result(self) -> Tensor:
        assert self._total is not None
        return np.asarray(self._total / self._weight if self._is_mean else self._total).astype(self._dtype)


def _checked(tensors: Mapping[str, Tensor], spec: tensor_pb2.TensorSpec) -> Tensor:
    if spec.name not in tensors:
        raise RejectedUpdateError(f"The update has no tensor {spec.name!r}.")
    tensor = tensors[spec.name]
    declared = shape_from_proto(spec.shape) if spec.HasField("shape") else None
    if (
        tensor.dtype.kind not in "iuf"
        or spec.dtype not in (0, dtype_number(tensor.dtype))
        or not fits(tensor.shape, declared)
    ):
        raise RejectedUpdateError(f"Tensor {spec.name!r} is {describe(tensor.dtype, tensor.shape)}, against its spec.")
    return tensor

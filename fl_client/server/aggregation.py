"""Running sums and means of the clients' updates."""

from collections.abc import Mapping, Sequence

import numpy as np

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor, dtype_from_number, shape_from_proto
from fl_client.proto import plan_pb2, tensor_pb2
from fl_client.runtime.analysis import CheckpointTensor
from fl_client.server.phase import BadUpdateError

_ARGUMENT_COUNTS = {"federated_sum": 1, "federated_mean": 1, "federated_weighted_mean": 2}


class Aggregation:
    def __init__(self, configs: Sequence[plan_pb2.ServerAggregationConfig]) -> None:
        self._totals = list(map(_Total, configs))
        self.inputs = [tensor for total in self._totals for tensor in total.inputs]

    def add(self, update: Mapping[str, Tensor]) -> None:
        """All of the update, or none of it."""
        weights = [total.weight_of(update) for total in self._totals]
        for total, weight in zip(self._totals, weights, strict=True):
            total.add(update, weight)

    def result(self) -> dict[str, Tensor]:
        return {total.name: total.result() for total in self._totals}


class _Total:
    def __init__(self, config: plan_pb2.ServerAggregationConfig) -> None:
        intrinsic, arguments = config.intrinsic_uri, config.intrinsic_args
        if intrinsic not in _ARGUMENT_COUNTS:
            raise InvalidArgumentError(
                f"The plan aggregates with {intrinsic!r}. Only {', '.join(_ARGUMENT_COUNTS)} are supported."
            )
        is_from_clients = all(argument.HasField("input_tensor") for argument in arguments)
        if (len(arguments), len(config.output_tensors), is_from_clients) != (_ARGUMENT_COUNTS[intrinsic], 1, True):
            raise InvalidArgumentError(
                f"The plan's {intrinsic} must take {_ARGUMENT_COUNTS[intrinsic]} of the update's tensors and give one."
            )
        self.name = config.output_tensors[0].name
        self.inputs = [declared(argument.input_tensor) for argument in arguments]
        self._is_mean = intrinsic != "federated_sum"
        self._sum: Tensor | None = None
        self._weight = 0.0

    def weight_of(self, update: Mapping[str, Tensor]) -> float:
        """Raises BadUpdateError if the update cannot be added."""
        name, *weight_names = (tensor.name for tensor in self.inputs)
        if any(update[each].dtype.kind not in "iuf" for each in (name, *weight_names)):
            raise BadUpdateError(f"Tensor {name!r} or its weight does not hold numbers.")
        if self._sum is not None and (update[name].shape, update[name].dtype) != (self._sum.shape, self._dtype):
            raise BadUpdateError(f"Tensor {name!r} does not have the other devices' shape and dtype.")
        if not weight_names:
            return 1
        weight = update[weight_names[0]]
        if weight.size != 1 or weight.item() < 0:
            raise BadUpdateError(f"The weight {weight_names[0]!r} is not one positive number.")
        if weight.item() == 0:
            raise BadUpdateError("The device had no examples, or its training diverged: the update has weight 0.")
        return weight.item()

    def add(self, update: Mapping[str, Tensor], weight: float) -> None:
        value = update[self.inputs[0].name]
        if self._sum is None:
            # In double precision, so that thousands of clients lose nothing to rounding.
            is_exact = value.dtype.kind != "f" and not self._is_mean
            self._sum, self._dtype = np.zeros(value.shape, value.dtype if is_exact else float), value.dtype
        self._sum += value if weight == 1 else np.multiply(value, weight, dtype=float)
        self._weight += weight

    def result(self) -> Tensor:
        assert self._sum is not None
        with np.errstate(over="ignore"):  # the coordinator refuses a state that is not finite
            return np.asarray(self._sum / self._weight if self._is_mean else self._sum).astype(self._dtype)


def declared(spec: tensor_pb2.TensorSpec) -> CheckpointTensor:
    try:
        dtype = dtype_from_number(spec.dtype) if spec.dtype else None
        return CheckpointTensor(spec.name, dtype, shape_from_proto(spec.shape) if spec.HasField("shape") else None)
    except ValueError as error:
        raise InvalidArgumentError(f"The plan cannot aggregate {spec.name!r}: {error}.") from None

"""Running totals of the sums that secure aggregation reveals, one for each cohort.

As FCP's plan builder writes a secure intrinsic, it takes a tensor of the client's and a scalar of the intermediate
state, which gives the tensor's range. The client's graph has an output of the same name.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.proto import plan_pb2
from fl_client.secagg.vectors import MAX_MODULUS, VectorSpec
from fl_client.server.aggregation import declared
from fl_client.server.phase import BadUpdateError

_BITWIDTH, _MAX_INPUT, _MODULAR = (
    "federated_secure_sum_bitwidth",
    "federated_secure_sum",
    "federated_secure_modular_sum",
)


def is_secure(phase: plan_pb2.Plan.Phase, label: str) -> bool:
    """Whether all of an update goes through secure aggregation. Refuses a plan in which only a part does."""
    outputs = {spec.name.removesuffix(":0") for spec in phase.client_phase.tensorflow_spec.output_tensor_specs}
    configs = phase.server_phase_v2.aggregations
    plain = [config for config in configs if "secure" not in config.intrinsic_uri]
    if not outputs and len(plain) == len(configs):
        return False
    if not phase.HasField("server_phase_v2"):
        raise InvalidArgumentError(f"{label} needs secure aggregation, which takes a ServerPhaseV2. Rebuild it.")
    if plain:
        raise InvalidArgumentError(
            f"{label} mixes secure aggregation with {plain[0].intrinsic_uri}, which reads updates in the clear. "
            "Rebuild it with one or the other."
        )
    if unmatched := outputs ^ {_SecureTotal(config).input.name for config in configs}:
        raise InvalidArgumentError(
            f"The client and the server of {label} do not agree on the secure aggregation of {min(unmatched)!r}."
        )
    return True


class SecureAggregation:
    """One round's totals. Vectors go by the names of the client graph's outputs."""

    def __init__(
        self,
        configs: Sequence[plan_pb2.ServerAggregationConfig],
        outputs: Sequence[str],
        intermediate_state: Mapping[str, Tensor],
    ) -> None:
        output_names = {name.removesuffix(":0"): name for name in outputs}
        self._totals = {output_names[total.input.name]: total for total in map(_SecureTotal, configs)}
        for total in self._totals.values():
            total.read_range(intermediate_state)

    def largest_inputs(self) -> dict[str, int]:
        return {name: total.largest_input for name, total in self._totals.items()}

    def vector_specs(self, cohort_size: int) -> dict[str, VectorSpec]:
        return {name: total.vector_spec(cohort_size) for name, total in self._totals.items()}

    def check(self, sums: Mapping[str, Tensor], clients: int) -> None:
        """Raises BadUpdateError unless these can be the sums of that many clients, and can be added."""
        for name, total in self._totals.items():
            if name not in sums:
                raise BadUpdateError(f"A cohort's sum has no vector {name!r}.")
            total.check(sums[name], clients)

    def add(self, sums: Mapping[str, Tensor]) -> None:
        """Takes sums that have passed `check`."""
        for name, total in self._totals.items():
            total.add(sums[name])

    def result(self) -> dict[str, Tensor]:
        return {total.name: total.result() for total in self._totals.values()}


class _SecureTotal:
    def __init__(self, config: plan_pb2.ServerAggregationConfig) -> None:
        self._intrinsic, arguments = config.intrinsic_uri, config.intrinsic_args
        if self._intrinsic not in (_BITWIDTH, _MAX_INPUT, _MODULAR):
            raise InvalidArgumentError(
                f"The plan aggregates with {self._intrinsic!r}. "
                f"Of the secure intrinsics, only {_BITWIDTH}, {_MAX_INPUT} and {_MODULAR} are supported."
            )
        sources = [argument.WhichOneof("source") for argument in arguments]
        if sources != ["input_tensor", "state_tensor"] or len(config.output_tensors) != 1:
            raise InvalidArgumentError(
                f"The plan's {self._intrinsic} must take a tensor of the update and one of the state, and give one."
            )
        self.name, self.input = config.output_tensors[0].name, declared(arguments[0].input_tensor)
        dtype, shape = self.input.dtype, self.input.shape
        if dtype is None or dtype.kind not in "iu" or shape is None or min(shape, default=1) < 1:
            raise InvalidArgumentError(
                f"The plan's {self._intrinsic} needs {self.input.name!r} as integers of a fixed shape."
            )
        self._dtype, self._shape, self._range_name = dtype, shape, arguments[1].state_tensor.name
        self._length, self.largest_input = math.prod(shape), 0
        self._sum: Tensor = np.zeros((), np.uint64)

    def read_range(self, state: Mapping[str, Tensor]) -> None:
        value = state.get(self._range_name)
        least, most = {_BITWIDTH: (1, 62), _MAX_INPUT: (1, MAX_MODULUS - 1), _MODULAR: (2, MAX_MODULUS)}[
            self._intrinsic
        ]
        if value is None or value.size != 1 or value.dtype.kind not in "iu" or not least <= value.item() <= most:
            raise InvalidArgumentError(
                f"The plan's {self._intrinsic} needs {self._range_name!r} in the intermediate state, "
                f"as one integer from {least} to {most}."
            )
        if self._intrinsic == _BITWIDTH:
            self.largest_input = 2 ** value.item() - 1
        else:
            self.largest_input = value.item() - 1 if self._intrinsic == _MODULAR else value.item()

    def vector_spec(self, cohort_size: int) -> VectorSpec:
        if self._intrinsic == _MODULAR:
            return VectorSpec(self._length, self.largest_input + 1)
        modulus = 1 << (cohort_size * self.largest_input).bit_length()
        if modulus > MAX_MODULUS:
            raise InvalidArgumentError(
                f"The sum of {self.input.name!r} over {cohort_size} devices would need more than 62 bits. "
                "Use smaller cohorts, or a plan with a narrower range."
            )
        return VectorSpec(self._length, modulus)

    def check(self, values: Tensor, clients: int) -> None:
        name = self.input.name
        if values.shape != (self._length,) or values.dtype != np.uint64:
            raise BadUpdateError(f"A cohort's sum of {name!r} is not uint64[{self._length}].")
        is_modular, largest = self._intrinsic == _MODULAR, int(values.max())
        if largest > (self.largest_input if is_modular else clients * self.largest_input):
            raise BadUpdateError(f"A cohort's sum of {name!r} is more than its {clients} devices can have sent.")
        if (largest if is_modular else largest + int(self._sum.max())) > np.iinfo(self._dtype).max:
            raise BadUpdateError(f"The round's sum of {name!r} would overflow {self._dtype}. Take fewer devices.")

    def add(self, values: Tensor) -> None:
        self._sum = self._sum + values
        if self._intrinsic == _MODULAR:
            self._sum %= np.uint64(self.largest_input + 1)

    def result(self) -> Tensor:
        return np.broadcast_to(self._sum, self._length).astype(self._dtype).reshape(self._shape)

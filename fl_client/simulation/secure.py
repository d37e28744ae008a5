"""A simulated cohort of secure aggregation: its sums alone, or the real protocol, which gives the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.tensors import Tensor
from fl_client.secagg import CohortFailedError, Step, VectorSpec

STEPS_BEFORE_THE_SUM = (Step.ADVERTISE_KEYS, Step.SHARE_KEYS, Step.MASKED_INPUT)
"""Where a client whose result never arrives can drop out. One that left later would be in the sum."""


def require_protocol() -> Any:
    return extras.require("fl_client.secagg.local", extra="serve", purpose="Running secure aggregation's protocol")


class SummedCohort:
    """Keeps only a running sum."""

    def __init__(self, specs: Mapping[str, VectorSpec], threshold: int) -> None:
        self._specs, self._threshold, self._count = specs, threshold, 0
        self._sums = {name: np.zeros(spec.length, np.uint64) for name, spec in specs.items()}

    def add(self, inputs: Mapping[str, Tensor]) -> None:
        self._count += 1
        for name, total in self._sums.items():
            total += inputs[name].astype(np.uint64)
            total %= np.uint64(self._specs[name].modulus)

    def drop(self, step: Step) -> None:
        """The step makes no difference to the sum."""

    def sums(self) -> dict[str, Tensor] | None:
        """None below the threshold."""
        return self._sums if self._count >= self._threshold else None


class ProtocolCohort:
    """Keeps every client's input, and then runs both roles."""

    def __init__(self, specs: Mapping[str, VectorSpec], threshold: int) -> None:
        self._specs, self._threshold = specs, threshold
        self._inputs: list[Mapping[str, Tensor]] = []
        self._drops: dict[int, Step] = {}

    def add(self, inputs: Mapping[str, Tensor]) -> None:
        self._inputs.append(inputs)

    def drop(self, step: Step) -> None:
        self._drops[len(self._inputs)] = step
        self._inputs.append({})

    def sums(self) -> dict[str, Tensor] | None:
        """None below the threshold."""
        run_cohort = require_protocol().run_cohort
        try:
            return dict(run_cohort(self._specs, self._inputs, threshold=self._threshold, drops=self._drops).sums)
        except CohortFailedError:
            return None

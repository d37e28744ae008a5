"""A query's round on the server. It keeps a running total for each group, and nothing of a single device."""

import math
from collections.abc import Mapping, Sequence

from fl_client import checkpoints
from fl_client.common.tensors import Tensor
from fl_client.plan import groups
from fl_client.plan.groups import DEVICES, PRESENT, Key, Number, UnfitGroupsError
from fl_client.secagg import VectorSpec
from fl_client.server.grouped import noise
from fl_client.server.grouped.intrinsics import Query
from fl_client.server.phase import BadUpdateError, RoundOutput
from fl_client.server.results import Row

MOST_UPDATE_BYTES = 8 << 20


class GroupedPhase:
    def __init__(self, query: Query) -> None:
        self._query, self._grouping, self._spec = query, query.grouping, query.grouping.spec
        self.update_tensors = query.inputs
        self._totals: dict[Key, list[Number | None]] = {}
        """The sums, and then the count of devices. With noise or secure aggregation, sums are in steps."""
        if query.noise:
            noise.require_sampler()

    def start_round(self, state: bytes) -> bytes:
        self._state, self._totals = state, {}
        return checkpoints.encode({})

    def add(self, update: Mapping[str, Tensor]) -> None:
        if self._spec.is_secure:
            raise BadUpdateError("The plan takes updates only through secure aggregation.")
        try:
            found = self._grouping.read({each.name: update[each.name] for each in self.update_tensors})
        except UnfitGroupsError as error:
            raise BadUpdateError(f"The answer cannot be added: {error}.") from None
        for key, sums in found.items():
            self._add(key, [*(self._grouping.in_steps(sums) if self._query.noise else sums), 1])

    def _add(self, key: Key, values: list[Number | None]) -> None:
        self._totals[key] = list(map(groups.plus, self._totals[key], values)) if key in self._totals else values

    def vector_specs(self, cohort_size: int) -> dict[str, VectorSpec]:
        length, largest = len(self._grouping.known), self._grouping.largest_inputs
        return {name: VectorSpec(length, 1 << (cohort_size * most).bit_length()) for name, most in largest.items()}

    def add_sum(self, sums: Mapping[str, Tensor], clients: int) -> str:
        """Single devices are hidden, so the bounds can be checked only on the cohort as a whole."""
        grouping, vectors = self._grouping, {name: vector.tolist() for name, vector in sums.items()}
        counts, columns = vectors[DEVICES], []
        is_possible = max(counts) <= clients and sum(counts) <= clients * (self._spec.max_groups or len(counts))
        for each, most in zip(self._spec.sums, grouping.most_steps, strict=True):
            rows = list(
                zip((x - clients * most for x in vectors[each.name]), vectors[each.name + PRESENT], strict=True)
            )
            is_possible &= all(abs(x) <= n * most and n <= count for (x, n), count in zip(rows, counts, strict=True))
            columns.append([value if present else None for value, present in rows])
        if not is_possible:
            raise BadUpdateError(f"A cohort's sum is more than its {clients} devices can have sent within the bounds.")
        for key, *values in zip(grouping.known, *columns, counts, strict=True):
            if values[-1]:
                self._add(key, values)
        return ""

    def finish_round(self) -> RoundOutput:
        totals, self._totals, least = self._totals, {}, self._spec.min_devices
        if least > 1:
            totals = {key: values for key, values in totals.items() if (values[-1] or 0) >= least}
        else:
            for key in self._grouping.known:
                totals.setdefault(key, [0] * (len(self._spec.sums) + 1))
        # Never in the order of arrival, which would tell who sent what.
        keys = sorted(totals, key=groups.in_order)
        answer = self._noisy(keys, totals, self._query.noise) if self._query.noise else self._exact(keys, totals)
        return RoundOutput(self._state, {}, answer)

    def _row(self, key: Key, values: Sequence[Number | None]) -> dict[str, str | Number | None]:
        return dict(zip([*self._query.labels, DEVICES], [*map(groups.shown, key), *values], strict=True))

    def _exact(self, keys: Sequence[Key], totals: groups.Groups) -> list[Row]:
        if self._spec.is_secure:
            steps = [*self._grouping.steps, 1.0]
            return [self._row(key, list(map(_from_steps, totals[key], steps))) for key in keys]
        return [self._row(key, totals[key]) for key in keys]

    def _noisy(self, keys: Sequence[Key], totals: groups.Groups, calibration: noise.Calibration) -> list[Row]:
        def column(at: int, most: int) -> list[float]:
            return noise.with_noise([int(totals[key][at] or 0) for key in keys], calibration.deviation * most)

        counts = dict(zip(keys, column(-1, 1), strict=True))
        keys = [key for key in keys if calibration.threshold is None or counts[key] >= calibration.threshold]
        scales = list(zip(self._grouping.steps, self._grouping.most_steps, strict=True))
        columns = [[x * step for x in column(at, most)] for at, (step, most) in enumerate(scales)]
        columns.append([counts[key] for key in keys])
        errors = [noise.ERROR_IN_DEVIATIONS * calibration.deviation * step * most for step, most in [*scales, (1, 1)]]
        bars = dict(zip(self._query.errors.values(), map(_rounded, errors, errors), strict=True))
        rows = zip(keys, *columns, strict=True)
        return [self._row(key, list(map(_rounded, values, errors))) | bars for key, *values in rows]


def _from_steps(total: Number | None, step: float) -> Number | None:
    if total is None:
        return None
    whole, rest = divmod(total, round(1 / step))
    return total * step if rest else whole


def _rounded(value: float, error: float) -> Number:
    """To the third digit of its error, or to a whole number."""
    digits = 2 - math.floor(math.log10(error))
    return round(value, digits) if digits > 0 else round(value)

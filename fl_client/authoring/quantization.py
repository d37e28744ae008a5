"""An update as the integers that secure aggregation sums, and their sums as the aggregate of a plain round.

Each vector has a bit width. The server widens it for the cohort, so only a single client's values need to fit.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fl_client.authoring.adaptive_clipping import BIT_BOUND, UNCLIPPED
from fl_client.authoring.clipping import clip_jointly, joint_norm
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.recipe import Recipe
from fl_client.plan.update_names import CLIENTS, DELTA_PREFIX, TOTALS_PREFIX, WEIGHT

INTEGER_PREFIX = "integer/"
"""Instead of `DELTA_PREFIX`, for the change in an integer weight. It is not clipped, so it is encoded as totals are."""

_WIDEST = 46
"""A cohort of 1,000 then needs 56 of the protocol's 62 bits, and int64 holds a round of 131,072 clients."""
TOTAL_LIMIT = 2 ** (_WIDEST - 1)
_DELTA_BITS, _WEIGHTED_DELTA_BITS, _COUNT_BITS = 32, 36, 32
_WEIGHTED_PRECISION = 2**15
"""Rounding moves a weighted update by less than the clipping norm over this. The other bits are room for the weight."""


def all_below(tensors: Iterable[Symbol], limit: float) -> Symbol:
    """Whether every magnitude is, which NaN is not."""
    return ops.reduce_all([ops.reduce_all(ops.abs(ops.cast(tensor, np.float64)) < limit) for tensor in tensors])


class Quantizer:
    """The encoding of updates with the names, shapes and dtypes of `update`."""

    def __init__(self, update: Mapping[str, Any], recipe: Recipe) -> None:
        self._recipe = recipe
        self._totals = {name: x.dtype for name, x in update.items() if name.startswith(TOTALS_PREFIX)}
        self._deltas = {name: math.prod(x.shape) for name, x in update.items() if name.startswith(DELTA_PREFIX)}
        self._integers = [name for name in update if name.startswith(INTEGER_PREFIX)]
        self._size = sum(self._deltas.values())
        self.bitwidths = {CLIENTS: _COUNT_BITS} | {name: self._bitwidth(name) for name in update}
        self.steps_per_norm = float(2 ** (_DELTA_BITS - 2))  # one bit is the sign, and one is room for rounding
        if recipe.weighs_by_examples:
            self.steps_per_norm = _WEIGHTED_PRECISION * math.sqrt(self._size)

    def _bitwidth(self, name: str) -> int:
        if name in self._totals or name in self._integers:
            return _WIDEST
        if name not in self._deltas:
            return 1 if name == UNCLIPPED else _COUNT_BITS
        if not self._recipe.weighs_by_examples:
            return _DELTA_BITS
        # A small tensor, such as batch norm's statistics, may hold most of the norm. More bits for it cost little.
        return min(_WEIGHTED_DELTA_BITS + int(math.log2(self._size / self._deltas[name]) / 2), _WIDEST)

    def _zero(self, name: str) -> int:
        return 1 << (self.bitwidths[name] - 1)

    def encode(self, update: Mapping[str, Any], norm: Any) -> dict[str, Any]:
        """The int64 vectors. The run fails if a value does not fit, which with noise none can."""
        vectors = {name: _split(update[name]) for name in self._totals}
        one = ops.constant(1, np.int64)
        if self._totals and not self._recipe.noise_multiplier:
            one = ops.checked(
                one,
                all_below([update[name] for name in self._totals], TOTAL_LIMIT),
                "total_out_of_range",
                f"A total behind the loss or a metric is NaN, or beyond the {TOTAL_LIMIT:.1e} that secure aggregation "
                "holds. Lower the learning rate, and look for NaN or very large values in the examples",
            )
        if self._deltas:
            vectors |= self._encode_deltas(update, norm)
        if UNCLIPPED in update:
            vectors[UNCLIPPED] = ops.cast(ops.stack([update[UNCLIPPED] > 0, update[UNCLIPPED] < 0]), np.int64)
        return vectors | {CLIENTS: one}

    def _encode_deltas(self, update: Mapping[str, Any], norm: Any) -> dict[str, Any]:
        weight = ops.ceil(ops.cast(update[WEIGHT], np.float64))
        scale = weight * self.steps_per_norm / ops.cast(norm, np.float64)
        steps = {name: ops.cast(update[name], np.float64) * scale for name in self._deltas}
        if self._recipe.noise_multiplier:
            # Rounding moves each value by less than a step. Room for the worst case keeps the sensitivity.
            limit = self.steps_per_norm - math.sqrt(self._size) - 1
            values = list(steps.values())
            steps = dict(zip(steps, clip_jointly(values, limit, joint_norm(values, np.float64)), strict=True))
        else:
            fits = [all_below([steps[name]], self._zero(name) - 1) for name in steps]
            weight = ops.checked(
                weight,
                ops.reduce_all([*fits, weight < 2**_COUNT_BITS]),
                "too_many_examples",
                "The update times its number of examples is beyond what secure aggregation holds. "
                "Give the device fewer examples, or build the plan with a higher clipping norm",
            )
        vectors = {name: _rounded_at_random(steps[name]) + self._zero(name) for name in steps}
        if weighted := {name: ops.cast(update[name], np.float64) * weight for name in self._integers}:
            message = "An integer weight changes by more than secure aggregation holds. Take it out of the model"
            weight = ops.checked(weight, all_below(weighted.values(), TOTAL_LIMIT), "integer_out_of_range", message)
            vectors |= {name: _split(value) for name, value in weighted.items()}
        return vectors | {WEIGHT: ops.cast(weight, np.int64)}

    def decode(self, sums: Mapping[str, Any], norm: Any) -> dict[str, Any]:
        """What a plain round aggregates: sums, but means of the deltas and the bit where no noise is to be added."""
        clients, is_noisy = sums[CLIENTS], bool(self._recipe.noise_multiplier)
        aggregate = {name: _joined(sums[name], clients, dtype) for name, dtype in self._totals.items()}
        if self._deltas:
            weight = aggregate[WEIGHT] = ops.cast(sums[WEIGHT], np.float64)
            step = ops.cast(norm, np.float64) / self.steps_per_norm
            scale = step if is_noisy else step / ops.maximum(weight, 1.0)
            for name in self._deltas:
                aggregate[name] = ops.cast(sums[name] - clients * self._zero(name), np.float64) * scale
            for name in self._integers:
                mean = _joined(sums[name], clients, np.float64) / ops.maximum(weight, 1.0)
                aggregate[DELTA_PREFIX + name.removeprefix(INTEGER_PREFIX)] = mean
        if UNCLIPPED in sums:
            unclipped, clipped = ops.unstack(ops.cast(sums[UNCLIPPED], np.float64))
            total = (unclipped - clipped) * BIT_BOUND
            aggregate[UNCLIPPED] = total if is_noisy else total / ops.maximum(unclipped + clipped, 1.0)
        return aggregate


def _rounded_at_random(values: Symbol) -> Symbol:
    """Up with the probability of the fraction, so without bias."""
    # With any other seeds, all devices would round alike.
    uniform = op("RandomUniform", ops.shape(values), dtype=np.dtype(np.float32), seed=0, seed2=0).with_shape(
        values.shape
    )
    return ops.cast(ops.floor(values + ops.cast(uniform, np.float64)), np.int64)


def _split(total: Symbol) -> Symbol:
    """The whole part and the fraction, since a total may be huge or tiny."""
    exact = ops.cast(total, np.float64)
    whole = ops.floor(exact)
    return ops.cast(ops.stack([whole + TOTAL_LIMIT, ops.round((exact - whole) * TOTAL_LIMIT)]), np.int64)


def _joined(sums: Symbol, clients: Symbol, dtype: Any) -> Symbol:
    whole, fraction = ops.unstack(sums)
    total = ops.cast(whole - clients * TOTAL_LIMIT, np.float64) + ops.cast(fraction, np.float64) / TOTAL_LIMIT
    if np.issubdtype(dtype, np.integer):
        total = ops.check_numerics(
            ops.where(all_below([total], np.iinfo(dtype).max + 1.0), total, math.nan),
            f"A metric's total overflows {np.dtype(dtype).name}. Give its variables a wider dtype",
        )
    return ops.cast(total, dtype)

"""An update as the integers that secure aggregation sums, and their sums as the aggregate of a plain round.

Each vector has a bit width. The server widens it for the cohort, so only a single client's values need to fit.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from fl_client.authoring.adaptive_clipping import BIT_BOUND, UNCLIPPED
from fl_client.authoring.clipping import clip_jointly, joint_norm
from fl_client.authoring.graph_parts import checked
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


def all_below(tensors: Iterable[Any], limit: float) -> Any:
    """Whether every magnitude is, which NaN is not."""
    return tf.reduce_all([tf.reduce_all(tf.abs(tf.cast(tensor, tf.float64)) < limit) for tensor in tensors])


class Quantizer:
    """The encoding of updates with the names, shapes and dtypes of `update`."""

    def __init__(self, update: Mapping[str, Any], recipe: Recipe) -> None:
        self._recipe = recipe
        self._totals = {name: x.dtype for name, x in update.items() if name.startswith(TOTALS_PREFIX)}
        self._deltas = {name: x.shape.num_elements() for name, x in update.items() if name.startswith(DELTA_PREFIX)}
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
        one = tf.constant(1, tf.int64)
        if self._totals and not self._recipe.noise_multiplier:
            one = checked(
                one,
                all_below([update[name] for name in self._totals], TOTAL_LIMIT),
                "total_out_of_range",
                f"A total behind the loss or a metric is NaN, or beyond the {TOTAL_LIMIT:.1e} that secure aggregation "
                "holds. Lower the learning rate, and look for NaN or very large values in the examples",
            )
        if self._deltas:
            vectors |= self._encode_deltas(update, norm)
        if UNCLIPPED in update:
            vectors[UNCLIPPED] = tf.cast(tf.stack([update[UNCLIPPED] > 0, update[UNCLIPPED] < 0]), tf.int64)
        return vectors | {CLIENTS: one}

    def _encode_deltas(self, update: Mapping[str, Any], norm: Any) -> dict[str, Any]:
        weight = tf.math.ceil(tf.cast(update[WEIGHT], tf.float64))
        scale = weight * self.steps_per_norm / tf.cast(norm, tf.float64)
        steps = {name: tf.cast(update[name], tf.float64) * scale for name in self._deltas}
        if self._recipe.noise_multiplier:
            # Rounding moves each value by less than a step. Room for the worst case keeps the sensitivity.
            limit = self.steps_per_norm - math.sqrt(self._size) - 1
            values = list(steps.values())
            steps = dict(zip(steps, clip_jointly(values, limit, joint_norm(values, tf.float64)), strict=True))
        else:
            fits = [all_below([steps[name]], self._zero(name) - 1) for name in steps]
            weight = checked(
                weight,
                tf.reduce_all([*fits, weight < 2**_COUNT_BITS]),
                "too_many_examples",
                "The update times its number of examples is beyond what secure aggregation holds. "
                "Give the device fewer examples, or build the plan with a higher --clip-norm",
            )
        vectors = {name: _rounded_at_random(steps[name]) + self._zero(name) for name in steps}
        if weighted := {name: tf.cast(update[name], tf.float64) * weight for name in self._integers}:
            message = "An integer weight changes by more than secure aggregation holds. Take it out of the model"
            weight = checked(weight, all_below(weighted.values(), TOTAL_LIMIT), "integer_out_of_range", message)
            vectors |= {name: _split(value) for name, value in weighted.items()}
        return vectors | {WEIGHT: tf.cast(weight, tf.int64)}

    def decode(self, sums: Mapping[str, Any], norm: Any) -> dict[str, Any]:
        """What a plain round aggregates: sums, but means of the deltas and the bit where no noise is to be added."""
        clients, is_noisy = sums[CLIENTS], bool(self._recipe.noise_multiplier)
        aggregate = {name: _joined(sums[name], clients, dtype) for name, dtype in self._totals.items()}
        if self._deltas:
            weight = aggregate[WEIGHT] = tf.cast(sums[WEIGHT], tf.float64)
            step = tf.cast(norm, tf.float64) / self.steps_per_norm
            scale = step if is_noisy else step / tf.maximum(weight, 1.0)
            for name in self._deltas:
                aggregate[name] = tf.cast(sums[name] - clients * self._zero(name), tf.float64) * scale
            for name in self._integers:
                mean = _joined(sums[name], clients, tf.float64) / tf.maximum(weight, 1.0)
                aggregate[DELTA_PREFIX + name.removeprefix(INTEGER_PREFIX)] = mean
        if UNCLIPPED in sums:
            unclipped, clipped = tf.unstack(tf.cast(sums[UNCLIPPED], tf.float64))
            total = (unclipped - clipped) * BIT_BOUND
            aggregate[UNCLIPPED] = total if is_noisy else total / tf.maximum(unclipped + clipped, 1.0)
        return aggregate


def _rounded_at_random(values: Any) -> Any:
    """Up with the probability of the fraction, so without bias."""
    # Not tf.random.uniform, which would write the builder's global seed into the plan: all devices would round alike.
    uniform = tf.raw_ops.RandomUniform(shape=tf.shape(values), dtype=tf.float32, seed=0, seed2=0)
    return tf.cast(tf.floor(values + tf.cast(uniform, tf.float64)), tf.int64)


def _split(total: Any) -> Any:
    """The whole part and the fraction, since a total may be huge or tiny."""
    exact = tf.cast(total, tf.float64)
    whole = tf.floor(exact)
    return tf.cast(tf.stack([whole + TOTAL_LIMIT, tf.round((exact - whole) * TOTAL_LIMIT)]), tf.int64)


def _joined(sums: Any, clients: Any, dtype: Any) -> Any:
    whole, fraction = tf.unstack(sums)
    total = tf.cast(whole - clients * TOTAL_LIMIT, tf.float64) + tf.cast(fraction, tf.float64) / TOTAL_LIMIT
    if dtype.is_integer:
        total = tf.debugging.check_numerics(
            tf.where(all_below([total], dtype.max + 1), total, math.nan),
            f"A metric's total overflows {dtype.name}. Give its variables a wider dtype",
        )
    return tf.cast(total, dtype)

"""The server's step along the clients' mean delta.

From Algorithm 2 of Reddi et al., "Adaptive Federated Optimization" (2021), which has no bias correction.
"""

from collections.abc import Mapping

import numpy as np

from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.schedules import rate_factor
from fl_client.common.tensors import DType, Tensor
from fl_client.plan.state_names import ROUND

_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3
_DEFAULT_RATES = {"sgd": 1.0, "momentum": 1.0, "adagrad": 0.1, "adam": 0.01, "yogi": 0.01}
_FIRST_MOMENT, _SECOND_MOMENT = "server_optimizer/m/", "server_optimizer/v/"


def first_moments(weights: Mapping[str, Tensor], recipe: Recipe) -> dict[str, Tensor]:
    """What the optimizer keeps in the server's state for these weights, before the first round."""
    starts = {"sgd": {}, "momentum": {_FIRST_MOMENT: 0.0}}.get(
        recipe.server_optimizer, {_FIRST_MOMENT: 0.0, _SECOND_MOMENT: _TAU**2}
    )
    return {
        prefix + name: np.full(weight.shape, start, _working_dtype(weight.dtype))
        for prefix, start in starts.items()
        for name, weight in weights.items()
    }


def take_step(
    state: Mapping[str, Symbol], deltas: Mapping[str, Symbol], front_end: FrontEnd, recipe: Recipe
) -> dict[str, Symbol]:
    """The new weights and moments, from the mean delta of each trained weight."""
    kind, given = recipe.server_optimizer, recipe.server_learning_rate
    rate = 1.0 if callable(given) else _DEFAULT_RATES[kind] if given is None else float(given)
    factor = rate_factor(front_end, given, recipe.server_learning_rate_schedule, state.get(ROUND))
    changes = {}
    for name, mean in deltas.items():
        weight = state[name]
        direction = delta = ops.cast(mean, _working_dtype(weight.dtype))
        if kind == "momentum":
            direction = changes[_FIRST_MOMENT + name] = _BETA_1 * state[_FIRST_MOMENT + name] + delta
        elif kind != "sgd":
            m = changes[_FIRST_MOMENT + name] = _BETA_1 * state[_FIRST_MOMENT + name] + (1 - _BETA_1) * delta
            v = changes[_SECOND_MOMENT + name] = _second_moment(kind, state[_SECOND_MOMENT + name], ops.square(delta))
            direction = m / (ops.sqrt(v) + _TAU)
        if factor is not None:
            direction *= rate * ops.cast(factor, delta.dtype)
        elif rate != 1:
            direction *= rate
        changes[name] = weight + ops.cast(direction, weight.dtype)
    return changes


def _second_moment(kind: str, v: Symbol, squared: Symbol) -> Symbol:
    if kind == "adagrad":
        return v + squared
    if kind == "yogi":
        return v - (1 - _BETA_2) * squared * ops.sign(v - squared)
    return _BETA_2 * v + (1 - _BETA_2) * squared


def _working_dtype(dtype: DType) -> DType:
    """Half precision cannot hold the square of a delta."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)

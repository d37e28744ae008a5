"""A step's random numbers. Each random op takes one draw, whose seed follows from the step's and the op's position."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.registry import arguments_of, name_of
from fl_client.authoring.torch.lowering.values import Value
from fl_client.common.tensors import FLOAT32, INT64, Tensor
from fl_client.runtime.kernels import KERNELS

_UNIFORM = "native_dropout bernoulli bernoulli.p bernoulli.Tensor rand rand_like uniform"
DRAWS = {
    **dict.fromkeys(_UNIFORM.split(), "StatelessRandomUniform"),
    **dict.fromkeys(["randn", "randn_like", "normal_functional"], "StatelessRandomNormal"),
}
"""The graph's op for each of PyTorch's that draws."""
_IN_PLACE = {
    "bernoulli_.float": "bernoulli.p",
    "bernoulli_.Tensor": "bernoulli.Tensor",
    "uniform_": "uniform",
    "normal_": "normal_functional",
}


def _offset(position: int) -> Tensor:
    return np.array([position << 32, 0], INT64)


def draw(name: str, shape: Sequence[sizes.Size], seed: Symbol, position: int) -> Value:
    return Value.of(op(DRAWS[name], sizes.vector(shape), seed + _offset(position), dtype=FLOAT32), shape)


class same_draws(TorchDispatchMode):  # type: ignore[misc]  # noqa: N801 (it is used as a function)
    """Meanwhile, PyTorch draws the numbers that a step with this seed does."""

    def __init__(self, seed: Tensor) -> None:
        super().__init__()
        self._seed, self._positions = np.asarray(seed, INT64), itertools.count()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = _IN_PLACE.get(name_of(operator), name_of(operator))
        if name not in DRAWS:
            return result
        like = result[0] if name == "native_dropout" else result
        seed = self._seed + _offset(next(self._positions))
        drawn = torch.tensor(KERNELS[DRAWS[name]].function(np.array(like.shape, INT64), seed))
        match name, arguments_of(operator, args, kwargs or {}):
            case "native_dropout", [x, rate, _]:
                return x * (drawn < 1 - rate) / ((1 - rate) or 1), drawn < 1 - rate
            case "uniform", [_, low, high]:
                drawn = drawn * (high - low) + low
            case "normal_functional", [_, mean, deviation]:
                drawn = drawn * deviation + mean
            case "bernoulli" | "bernoulli.p" | "bernoulli.Tensor", [*_, probability]:
                drawn = drawn < probability
        return result.copy_(drawn)

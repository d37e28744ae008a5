"""Learning rates that change from round to round."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.recipe import Decay
from fl_client.common.errors import InvalidArgumentError


def rate_factor(
    front_end: FrontEnd, rate: float | Callable[[Any], Any] | None, decay: Decay | None, finished_rounds: Any
) -> Symbol | None:
    """The part of a learning rate that changes, or None if none does. A `rate` that is a schedule is all in it."""
    factor = None if decay is None else _decayed(decay, ops.cast(finished_rounds, np.float32))
    if not callable(rate):
        return factor
    try:
        scheduled = front_end.scheduled(rate, ops.cast(finished_rounds, np.int32))
    except Exception as error:
        raise InvalidArgumentError(
            f"A learning rate's schedule cannot be traced ({type(error).__name__}). It must compute one number from "
            "the round, which is a tensor, with the ops of the model's own framework, and without Python's `if`."
        ) from error
    return scheduled if factor is None else scheduled * factor


def _decayed(decay: Decay, rounds: Symbol) -> Symbol:
    if decay.kind == "exponential":
        return decay.number**rounds
    progress = ops.minimum(rounds / decay.number, 1.0)
    return 1 - progress if decay.kind == "linear" else (1 + ops.cos(math.pi * progress)) / 2

"""The optimizers of `torch.optim`, as a graph's ops, with PyTorch's names for their settings."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, elementwise

Settings = Mapping[str, Any]
Slots = dict[str, Symbol]


class Clock:
    """The step's number, from 1, and the scalars that all weights derive from it."""

    def __init__(self, step: Symbol) -> None:
        self.step = step
        self.correction = functools.cache(self._correction)

    def _correction(self, beta: float) -> Symbol:
        """1 - beta^step, without the cancellation."""
        if not beta:
            return ops.constant(1, self.step.dtype)
        return -elementwise("Expm1", self.step * math.log(beta))


def _averaged(slots: Slots, name: str, value: Symbol, beta: float) -> Symbol:
    slots[name] = beta * slots[name] + (1 - beta) * value
    return slots[name]


def _moments(own: Settings, gradient: Symbol, slots: Slots) -> tuple[Symbol, Symbol]:
    first, second = own["betas"]
    return _averaged(slots, "mean", gradient, first), _averaged(slots, "square", ops.square(gradient), second)


def _sgd(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    if not (momentum := own["momentum"]):
        return gradient
    damped = gradient
    if own["dampening"]:  # which spares the first step
        damped *= ops.where(clock.step > 1, ops.constant(1 - own["dampening"], gradient.dtype), 1)
    slots["velocity"] = momentum * slots["velocity"] + damped
    return gradient + momentum * slots["velocity"] if own["nesterov"] else slots["velocity"]


def _adam(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    (mean, square), (first, second) = _moments(own, gradient, slots), map(clock.correction, own["betas"])
    if own["amsgrad"]:
        square = slots["largest"] = ops.maximum(slots["largest"], square)
    return mean / (ops.sqrt(square) * (first / ops.sqrt(second)) + first * own["eps"])


def _adamax(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    first, second = own["betas"]
    slots["largest"] = ops.maximum(second * slots["largest"], ops.abs(gradient) + own["eps"])
    return _averaged(slots, "mean", gradient, first) / (slots["largest"] * clock.correction(first))


def _nadam(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    (mean, square), (first, second) = _moments(own, gradient, slots), own["betas"]
    now, then = (first * (1 - 0.5 * 0.96 ** (step * own["momentum_decay"])) for step in (clock.step, clock.step + 1))
    product = slots["product"] = slots["product"] * now
    ahead = gradient * ((1 - now) / (1 - product)) + mean * (then / (1 - product * then))
    return ahead / (ops.sqrt(square / clock.correction(second)) + own["eps"])


def _radam(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    (mean, square), (first, second) = _moments(own, gradient, slots), map(clock.correction, own["betas"])
    limit = 2 / (1 - own["betas"][1]) - 1
    length = limit - 2 * clock.step * (1 - second) / second
    rectifier = ops.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length) * second)
    return mean / first * ops.where(length > 5, rectifier / (ops.sqrt(square) + own["eps"]), 1)


def _adagrad(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    slots["sum"] += ops.square(gradient)
    direction = gradient / (ops.sqrt(slots["sum"]) + own["eps"])
    return direction / (1 + (clock.step - 1) * own["lr_decay"]) if own["lr_decay"] else direction


def _adadelta(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    square = _averaged(slots, "square", ops.square(gradient), own["rho"])
    direction = ops.sqrt(slots["moved"] + own["eps"]) / ops.sqrt(square + own["eps"]) * gradient
    _averaged(slots, "moved", ops.square(direction), own["rho"])
    return direction


def _rmsprop(own: Settings, gradient: Symbol, slots: Slots, clock: Clock) -> Symbol:
    square = _averaged(slots, "square", ops.square(gradient), own["alpha"])
    if own["centered"]:
        square -= ops.square(_averaged(slots, "mean", gradient, own["alpha"]))
    direction = gradient / (ops.sqrt(square) + own["eps"])
    if own["momentum"]:
        direction = slots["velocity"] = own["momentum"] * slots["velocity"] + direction
    return direction


class Rule(NamedTuple):
    direction: Callable[[Settings, Symbol, Slots, Clock], Symbol]
    """What the rate multiplies. It updates the slots."""
    slots: tuple[str, ...]
    """Those that it may use. One that it leaves alone takes no memory."""

    def first_slots(self, own: Settings, weight: Symbol) -> Slots:
        starts = {"sum": own.get("initial_accumulator_value"), "product": 1}
        shapes = {name: () if name == "product" else weight.shape for name in self.slots}
        return {name: ops.fill(shape, starts.get(name, 0), weight.dtype) for name, shape in shapes.items()}

    def apply(
        self, own: Settings, weight: Symbol, gradient: Symbol, slots: Slots, clock: Clock, rate: Symbol
    ) -> Symbol:
        if own["maximize"]:
            gradient = -gradient
        if (decay := own["weight_decay"]) and own.get("decoupled_weight_decay"):
            weight *= 1 - rate * decay
        elif decay:
            gradient += decay * weight
        return weight - rate * self.direction(own, gradient, slots, clock)


RULES = {
    "SGD": Rule(_sgd, ("velocity",)),
    "Adam": Rule(_adam, ("mean", "square", "largest")),
    "AdamW": Rule(_adam, ("mean", "square", "largest")),
    "Adamax": Rule(_adamax, ("mean", "largest")),
    "NAdam": Rule(_nadam, ("mean", "square", "product")),
    "RAdam": Rule(_radam, ("mean", "square")),
    "Adagrad": Rule(_adagrad, ("sum",)),
    "Adadelta": Rule(_adadelta, ("square", "moved")),
    "RMSprop": Rule(_rmsprop, ("square", "mean", "velocity")),
}

"""Random ops. Each is a function of one draw, which it takes after its result, and `draws` makes that."""

from typing import Any

from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.values import Out, Value, combine, where


def _is_below(draw: Value, probability: Any) -> Value:
    return combine(lambda a, b: a < b, draw, probability, dtype=draw.dtype)


@lowers("native_dropout")
def _dropout(outs: list[Out], draw: Value, x: Value, rate: float, training: bool | None) -> list[Value]:
    is_kept = _is_below(draw, 1 - rate)
    return [_dropout_gradient(outs[0], x, is_kept, 1 / (1 - rate) if rate < 1 else 0), is_kept]


@lowers("native_dropout_backward")
def _dropout_gradient(out: Out, gradient: Value, is_kept: Value, scale: float) -> Value:
    return where(is_kept, gradient * scale, 0, out.dtype)


@lowers("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(out: Out, draw: Value, x: Value, probability: Any = None) -> Value:
    return _is_below(draw, x if probability is None else probability).cast(out.dtype)


@lowers("rand rand_like randn randn_like")
def _plain(out: Out, draw: Value, like: Any) -> Value:
    return draw.cast(out.dtype)


@lowers("uniform")
def _uniform(out: Out, draw: Value, like: Value, low: float, high: float) -> Value:
    return draw.cast(out.dtype) * (high - low) + low


@lowers("normal_functional")
def _normal(out: Out, draw: Value, like: Value, mean: float, deviation: float) -> Value:
    return draw.cast(out.dtype) * deviation + mean

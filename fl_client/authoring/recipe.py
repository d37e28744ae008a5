"""What a plan is to do with a model."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal

import attrs

from fl_client.common.errors import InvalidArgumentError


def _at_least(lowest: float, kind: Any = numbers.Real, *, strictly: bool = False) -> Callable[..., None]:
    def check(_recipe: object, field: Any, value: Any) -> None:
        if value is None and field.default is None:
            return
        if not (isinstance(value, kind) and lowest <= value < math.inf) or (strictly and value == lowest):
            number = "a whole number" if kind is numbers.Integral else "a number"
            relation = "above" if strictly else "of at least"
            raise InvalidArgumentError(f"{field.name} must be {number} {relation} {lowest}, not {value!r}.")

    return check


def _one_of(*choices: object) -> Callable[..., None]:
    def check(_recipe: object, field: Any, value: Any) -> None:
        if value not in choices:
            listed = ", ".join(str(choice) for choice in choices if choice is not None)
            raise InvalidArgumentError(f"{field.name} must be one of {listed}, not {value!r}.")

    return check


@attrs.frozen(kw_only=True)
class Recipe:
    """The arguments of `build_plan`, which documents them."""

    loss: Any
    from_logits: bool | None = attrs.field(validator=_one_of(None, True, False))
    kind: Literal["train", "eval"] = attrs.field(validator=_one_of("train", "eval"))
    optimizer: Any
    learning_rate: float | None = attrs.field(default=None, validator=_at_least(0))
    batch_size: int = attrs.field(validator=_at_least(1, numbers.Integral))
    epochs: int = attrs.field(validator=_at_least(1, numbers.Integral))
    metrics: Sequence[Any]
    clip_norm: float | None = attrs.field(default=None, validator=_at_least(0, strictly=True))
    noise_multiplier: float = attrs.field(validator=_at_least(0))
    collection: str
    label: str
    label_dtype: str | None = attrs.field(validator=_one_of(None, "float32", "int64"))
    preprocess: Callable[[Any], Any] | None

    def __attrs_post_init__(self) -> None:
        if self.noise_multiplier and self.clip_norm is None:
            raise InvalidArgumentError("Noise is scaled to the clipping norm. Give --clip-norm (clip_norm=) as well.")
        if self.kind == "eval" and self.clip_norm is not None:
            raise InvalidArgumentError(
                "An evaluation plan sends no weights to clip. Leave --clip-norm (clip_norm=) out."
            )

"""What a plan is to do with a model."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import attrs
from attrs.validators import optional

from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError


@attrs.frozen(kw_only=True)
class Recipe:
    """The arguments of `build_plan`, which documents them."""

    loss: Any
    from_logits: bool | None = attrs.field(validator=optional(validators.one_of(True, False)))
    kind: Literal["train", "eval"] = attrs.field(validator=validators.one_of("train", "eval"))
    optimizer: Any
    learning_rate: float | None = attrs.field(default=None, validator=optional(validators.finite_from_zero))
    batch_size: int = attrs.field(validator=validators.count)
    epochs: int = attrs.field(validator=validators.count)
    metrics: Sequence[Any]
    clip_norm: float | None = attrs.field(default=None, validator=optional(validators.positive))
    noise_multiplier: float = attrs.field(validator=validators.finite_from_zero)
    adaptive_clip: float | None = attrs.field(
        default=None, validator=optional(validators.number("a number above 0 and below 1", lambda x: 0 < x < 1))
    )
    secure_aggregation: bool = attrs.field(validator=validators.one_of(True, False))
    withhold_metrics: bool = attrs.field(validator=validators.one_of(True, False))
    collection: str
    label: str
    label_dtype: str | None = attrs.field(validator=optional(validators.one_of("float32", "int64")))
    preprocess: Callable[[Any], Any] | None

    @property
    def weighs_by_examples(self) -> bool:
        """Otherwise clients count alike: noise needs a bounded influence, and a weight is an exact example count."""
        return not (self.noise_multiplier or self.withhold_metrics)

    def __attrs_post_init__(self) -> None:
        if self.kind == "eval" and self.withhold_metrics:
            raise InvalidArgumentError(
                "An evaluation plan sends nothing but metrics. Leave --withhold-metrics (withhold_metrics=) out."
            )
        if self.kind == "eval" and self.adaptive_clip is not None:
            raise InvalidArgumentError(
                "An evaluation plan sends no weights to clip. Leave --adaptive-clip (adaptive_clip=) out."
            )
        if self.adaptive_clip is not None and self.clip_norm is None:
            raise InvalidArgumentError("Adaptive clipping needs a first norm. Give --clip-norm (clip_norm=) as well.")
        if self.secure_aggregation and self.kind == "train" and self.clip_norm is None:
            raise InvalidArgumentError(
                "Secure aggregation quantises in steps of the clipping norm. Give --clip-norm (clip_norm=) as well."
            )
        if self.noise_multiplier and self.clip_norm is None:
            raise InvalidArgumentError("Noise is scaled to the clipping norm. Give --clip-norm (clip_norm=) as well.")
        if self.kind == "eval" and self.clip_norm is not None:
            raise InvalidArgumentError(
                "An evaluation plan sends no weights to clip. Leave --clip-norm (clip_norm=) out."
            )

"""What a plan is to do with a model."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs
from attrs.validators import optional

from fl_client.authoring.class_names import Labels, as_labels
from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError

SERVER_OPTIMIZERS = ("sgd", "momentum", "adagrad", "adam", "yogi")
DEFAULT_SHUFFLE_BUFFER = 1024

_MOST_INT64 = 2**63 - 1
_cap = optional(validators.whole_number(1, _MOST_INT64))
_rate = validators.must_be(
    "a number of at least 0, or a schedule",
    lambda x: x is None or callable(x) or (isinstance(x, numbers.Real) and 0 <= float(x) < math.inf),
)
_ONLY_FOR_TRAINING = {
    "learning_rate_schedule": None,
    "server_optimizer": "sgd",
    "server_learning_rate": None,
    "server_learning_rate_schedule": None,
    "proximal_mu": 0,
    "shuffle": False,
}
"""With the value that leaves each one off."""


@attrs.frozen
class Decay:
    """A factor on a learning rate, which is 1 in the first round."""

    kind: str
    number: float
    """The rounds until it is 0 or, if it is exponential, what each round multiplies it by."""


def _listed(metrics: Any) -> Any:
    return [metrics] if isinstance(metrics, str) or callable(metrics) else metrics


def _decay(text: str | Decay | None) -> Decay | None:
    if text is None or isinstance(text, Decay):
        return text
    kind, _, given = str(text).partition(":")
    try:
        number = float(given)
    except ValueError:
        number = math.nan
    if (kind in ("cosine", "linear") and 1 <= number < math.inf) or (kind == "exponential" and 0 < number <= 1):
        return Decay(kind, number)
    raise InvalidArgumentError(
        "A learning rate's schedule must be cosine:ROUNDS, linear:ROUNDS or exponential:FACTOR, with a factor above 0 "
        f"and at most 1, not {text!r}. A schedule of your own is given as the learning rate itself."
    )


@attrs.frozen(kw_only=True)
class Recipe:
    """The arguments of `build_plan`, which documents them."""

    loss: Any
    from_logits: bool | None = attrs.field(validator=optional(validators.one_of(True, False)))
    kind: Literal["train", "eval"] = attrs.field(validator=validators.one_of("train", "eval"))
    optimizer: Any
    learning_rate: float | Callable[[Any], Any] | None = attrs.field(default=None, validator=_rate)
    learning_rate_schedule: Decay | None = attrs.field(converter=_decay)
    server_optimizer: str = attrs.field(validator=validators.one_of(*SERVER_OPTIMIZERS))
    server_learning_rate: float | Callable[[Any], Any] | None = attrs.field(validator=_rate)
    server_learning_rate_schedule: Decay | None = attrs.field(converter=_decay)
    proximal_mu: float = attrs.field(validator=validators.finite_from_zero)
    max_examples: int | None = attrs.field(validator=_cap)
    max_steps: int | None = attrs.field(validator=_cap)
    shuffle: bool | int = attrs.field(validator=validators.whole_number(0, _MOST_INT64))
    embed_frozen: bool = attrs.field(validator=validators.one_of(True, False))
    frozen_dtype: str | None = attrs.field(validator=optional(validators.one_of("float32", "int8")))
    batch_size: int = attrs.field(validator=validators.count)
    epochs: int = attrs.field(validator=validators.count)
    metrics: Any = attrs.field(converter=_listed)
    weighted_metrics: Any = attrs.field(converter=_listed)
    loss_weights: Any
    sample_weight: str | Mapping[str, str] | None
    class_weight: Mapping[int, float] | None
    clip_norm: float | None = attrs.field(default=None, validator=optional(validators.positive))
    noise_multiplier: float = attrs.field(validator=validators.finite_from_zero)
    adaptive_clip: float | None = attrs.field(
        default=None, validator=optional(validators.number("a number above 0 and below 1", lambda x: 0 < x < 1))
    )
    secure_aggregation: bool = attrs.field(validator=validators.one_of(True, False))
    withhold_metrics: bool = attrs.field(validator=validators.one_of(True, False))
    collection: str
    label: str
    labels: Labels = attrs.field(converter=as_labels)
    defaults: Mapping[str, Any] | None = attrs.field(
        validator=validators.must_be("a dict of values by feature", lambda x: x is None or isinstance(x, Mapping))
    )
    label_dtype: str | Mapping[str, str] | None
    label_shape: Sequence[int | None] | Mapping[str, Sequence[int | None]] | None
    preprocess: Callable[[Any], Any] | None
    check_examples: Any

    @property
    def weighs_by_examples(self) -> bool:
        """Otherwise clients count alike: noise needs a bounded influence, and a weight is an exact example count."""
        return not (self.noise_multiplier or self.withhold_metrics)

    @property
    def hides_counts(self) -> bool:
        """Whether an update may hold nothing that is not clipped."""
        return bool(self.noise_multiplier) or (self.withhold_metrics and self.clip_norm is not None)

    @property
    def shuffle_buffer(self) -> int:
        return DEFAULT_SHUFFLE_BUFFER if self.shuffle is True else self.shuffle

    @property
    def clients_follow_rounds(self) -> bool:
        """Whether what a client does depends on which round it is."""
        is_scheduled = callable(self.learning_rate) or self.learning_rate_schedule is not None
        return self.kind == "train" and (is_scheduled or bool(self.shuffle))

    @property
    def server_follows_rounds(self) -> bool:
        return callable(self.server_learning_rate) or self.server_learning_rate_schedule is not None

    def __attrs_post_init__(self) -> None:
        for name, off in _ONLY_FOR_TRAINING.items():
            if self.kind == "eval" and getattr(self, name) != off:
                raise InvalidArgumentError(f"An evaluation plan trains nothing. Leave `{name}=` out.")
        if self.frozen_dtype == "int8" and not self.embed_frozen:
            raise InvalidArgumentError(
                "Only weights that are part of the plan can be stored as int8. Give `embed_frozen=` as well."
            )
        if self.kind == "eval" and self.withhold_metrics:
            raise InvalidArgumentError("An evaluation plan sends nothing but metrics. Leave `withhold_metrics=` out.")
        if self.kind == "eval" and self.adaptive_clip is not None:
            raise InvalidArgumentError("An evaluation plan sends no weights to clip. Leave `adaptive_clip=` out.")
        if self.adaptive_clip is not None and self.clip_norm is None:
            raise InvalidArgumentError("Adaptive clipping needs a first norm. Give `clip_norm=` as well.")
        if self.secure_aggregation and self.kind == "train" and self.clip_norm is None:
            raise InvalidArgumentError(
                "Secure aggregation quantises in steps of the clipping norm. Give `clip_norm=` as well."
            )
        if self.noise_multiplier and self.clip_norm is None:
            raise InvalidArgumentError("Noise is scaled to the clipping norm. Give `clip_norm=` as well.")
        if self.kind == "eval" and self.clip_norm is not None:
            raise InvalidArgumentError("An evaluation plan sends no weights to clip. Leave `clip_norm=` out.")

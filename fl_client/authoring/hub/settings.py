"""What is to be done with a pretrained model. A server's state keeps it, so that an export need not be told again."""

import json
from collections.abc import Mapping

import attrs
import numpy as np
from attrs.validators import optional

from fl_client.authoring.class_names import are_distinct, as_names
from fl_client.authoring.front_end import NOTES_PREFIX
from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor

TEXT_CLASSIFICATION, CAUSAL_LM, IMAGE_CLASSIFICATION = TASKS = (
    "text-classification",
    "causal-lm",
    "image-classification",
)
DEFAULT_MAX_LENGTH = 256
NOTE = "pretrained"


def _distinct(least: int) -> validators.Validator:
    return validators.must_be(f"{least} or more names, each given once", lambda names: are_distinct(names, least))


@attrs.frozen(kw_only=True)
class Settings:
    """The arguments of `build_plan` that say how to prepare a pretrained model."""

    task: str = attrs.field(validator=validators.one_of(*TASKS))
    labels: tuple[str, ...] | None = attrs.field(default=None, converter=as_names, validator=optional(_distinct(2)))
    lora: int | None = attrs.field(default=None, validator=optional(validators.count))
    lora_targets: tuple[str, ...] | None = attrs.field(
        default=None, converter=as_names, validator=optional(_distinct(1))
    )
    max_length: int | None = attrs.field(default=None, validator=optional(validators.whole_number(2)))

    def __attrs_post_init__(self) -> None:
        if self.task == CAUSAL_LM and self.labels is not None:
            raise InvalidArgumentError("A language model's labels are its next tokens. Leave `labels=` out.")
        if self.task == IMAGE_CLASSIFICATION and self.max_length is not None:
            raise InvalidArgumentError("Pictures have no tokens to count. Leave `max_length=` out.")
        if self.lora_targets is not None and self.lora is None:
            raise InvalidArgumentError("Only LoRA has targets. Give its rank as well: `lora=`.")

    def as_notes(self) -> dict[str, Tensor]:
        return {NOTE: np.frombuffer(json.dumps(attrs.asdict(self), default=int).encode(), np.uint8)}

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> "Settings":
        try:
            return cls(**json.loads(state[NOTES_PREFIX + NOTE].tobytes()))
        except (KeyError, ValueError, TypeError):
            raise InvalidArgumentError(
                "The state is not the server state of a plan that was built from a pretrained model. "
                "Give that plan's server_state.ckp, or one that training has made of it."
            ) from None

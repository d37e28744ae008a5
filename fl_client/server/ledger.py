"""The privacy ledger: which noisy models of a run may have got out, and the budget that they count against."""

import secrets
from collections.abc import Mapping
from typing import Any

import attrs
from attrs.validators import deep_iterable, instance_of, optional

from fl_client.common.errors import InvalidArgumentError

FORMAT_VERSION = 1
_NUMBER = optional(instance_of((int, float)))


@attrs.frozen(kw_only=True)
class Ledger:
    run_id: str = attrs.field(factory=lambda: secrets.token_hex(16), validator=instance_of(str))
    """The name under which devices count their participations."""
    released: list[int] = attrs.field(factory=list, validator=deep_iterable(instance_of(int), instance_of(list)))
    """The round of each model. A round that was run again after a kill can be here more than once."""
    max_epsilon: float | None = attrs.field(default=None, validator=_NUMBER)
    delta: float | None = attrs.field(default=None, validator=_NUMBER)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Ledger":
        """Raises ValueError, LookupError or TypeError if it is damaged."""
        if document["version"] > FORMAT_VERSION:
            raise InvalidArgumentError("The privacy ledger is from a newer fl-client. Upgrade to resume its run.")
        return cls(**{name: document[name] for name in attrs.fields_dict(cls)})

    def to_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **attrs.asdict(self)}

    def charged(self, number: int) -> "Ledger":
        return attrs.evolve(self, released=[*self.released, number])

    def with_budget(self, max_epsilon: float | None, delta: float) -> "Ledger":
        """A budget stands until another is given, so that a forgotten flag does not lift it."""
        if max_epsilon is not None:
            return attrs.evolve(self, max_epsilon=float(max_epsilon), delta=float(delta))
        if self.max_epsilon is not None and delta != self.delta:
            raise InvalidArgumentError(
                f"This run has a `max_epsilon=` of {self.max_epsilon:g} at delta {self.delta:g}. "
                "Give that `delta=`, or a `max_epsilon=` for the new one."
            )
        return self

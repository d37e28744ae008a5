"""The order of the protocol."""

import enum


class Step(enum.Enum):
    """Which message a client sends next."""

    ADVERTISE_KEYS = 1
    SHARE_KEYS = 2
    MASKED_INPUT = 3
    UNMASK = 4
    DONE = 5

    @property
    def following(self) -> "Step":
        return Step(self.value + 1)

"""The limits on participation, kept for the whole simulated population as each device would keep its own."""

import attrs
import numpy as np

from fl_client.server.coordinator import RoundPolicy
from fl_client.server.rounds import Round


class Participation:
    """Being drawn counts as taking part, whatever fault follows. So the seed alone decides who is free when."""

    def __init__(self, policy: RoundPolicy, clients: int) -> None:
        self._policy, self._rounds_drawn = policy, 0
        self._counts, self._free_from = np.zeros(clients, np.int64), np.zeros(clients, np.int64)

    def sample(self, current: Round) -> list[int]:
        """Draws the round's clients from those that the limits allow."""
        if not self._policy.has_limits:
            return current.sample(range(len(self._counts)))
        for number in range(self._rounds_drawn + 1, current.number):  # those before a resume
            self._draw(attrs.evolve(current, number=number, random=self._policy.random(number)))
        return self._draw(current)

    def is_back(self, client: int) -> bool:
        """Whether a client that has just been drawn was drawn before. It is known only under limits."""
        return bool(self._counts[client] > 1)

    def _draw(self, current: Round) -> list[int]:
        is_free = self._free_from <= current.number
        if self._policy.max_participations:
            is_free &= self._counts < self._policy.max_participations
        clients: list[int] = current.sample(np.flatnonzero(is_free).tolist())
        self._counts[clients] += 1
        self._free_from[clients] = current.number + self._policy.min_separation + 1
        self._rounds_drawn = current.number
        return clients

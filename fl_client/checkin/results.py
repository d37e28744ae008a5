"""How a check-in ended."""

from collections.abc import Sequence

import attrs

from fl_client.result import Outcome, RunResult


@attrs.frozen(kw_only=True)
class TaskResult:
    name: str
    outcome: Outcome
    """`SUCCESS` once the server has taken the update."""
    message: str = ""
    run: RunResult | None = None
    """None if it did not come to a computation."""


@attrs.frozen(kw_only=True)
class CheckInResult:
    """How a round ended, and when the next is due."""

    outcome: Outcome
    """`SUCCESS` if the server took the update of at least one task."""
    message: str = ""
    tasks: Sequence[TaskResult] = ()
    """Those that the server assigned."""
    endpoint: str | None = None
    """The one that answered."""
    next_check_in: float = 0.0
    """When the retry window opens, in seconds since the Unix epoch."""

"""What a check-in returns: how it ended, or a round that is still going."""

import threading
from collections.abc import Callable, Sequence

import attrs

from fl_client.common.pending import FORKED, Pending
from fl_client.result import Outcome, RunResult


@attrs.frozen(kw_only=True)
class TaskResult:
    name: str
    outcome: Outcome
    """`SUCCESS` once the server has taken the update."""
    message: str = ""
    run: RunResult | None = None
    """None if it did not come to a computation."""
    model_kept: bool = False
    """Whether its plan and checkpoint were put into the folder `keep_model`."""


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
    unmet_conditions: Sequence[str] = ()
    """The names of those in `when` for which the round was not begun, or was given up."""


class PendingCheckIn(Pending[CheckInResult]):
    """What `CheckInClient.start` returns. Collect it with `result`, or await it."""

    def __init__(self, run: Callable[[threading.Event], CheckInResult]) -> None:
        super().__init__(run, "fl-client-round", CheckInResult(outcome=Outcome.INTERRUPTED, message=FORKED))

"""How a run ended."""

import enum
import functools
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from fl_client import checkpoints
from fl_client.checkpoints.stored import SavedFile
from fl_client.common import errors
from fl_client.common.mapping import windows
from fl_client.common.tensors import Tensor
from fl_client.opstats.records import CollectionStats
from fl_client.plan.routers import Eligibility, SecureTensor
from fl_client.plan.update_names import DELTA_PREFIX

_DIVERGENCE_FIX = (
    "Lower the learning rate, and look for very large values in the examples. "
    "The store option bad_rows=skip leaves out those with NaN or infinity."
)
_ALL_ZEROS = f"The update is all zeros. Unless there was nothing to learn, training has diverged. {_DIVERGENCE_FIX}"


class Outcome(enum.Enum):
    """How a run or a check-in ended."""

    SUCCESS = "SUCCESS"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    """The plan, the checkpoint or an argument cannot be used."""
    EXAMPLE_ITERATOR_ERROR = "EXAMPLE_ITERATOR_ERROR"
    """A store failed, or none serves what the plan reads."""
    TENSORFLOW_ERROR = "TENSORFLOW_ERROR"
    """The computation failed, on either engine."""
    INSUFFICIENT_DATA = "INSUFFICIENT_DATA"
    """A query gave fewer rows than the plan requires."""
    INTERRUPTED = "INTERRUPTED"

    # Only a check-in ends in these.
    REJECTED = "REJECTED"
    """The server has no task for this device now."""
    TOO_EARLY = "TOO_EARLY"
    """The retry window has not opened, or a condition fails, so the server was not asked."""
    DECLINED = "DECLINED"
    """The device will not do the task, such as one that needs secure aggregation."""
    SERVER_ABORTED = "SERVER_ABORTED"
    NETWORK_ERROR = "NETWORK_ERROR"
    """No whole reply came."""
    SERVER_ERROR = "SERVER_ERROR"
    """The reply was an error, or made no sense."""


FINAL_EVENTS = {
    Outcome.SUCCESS: "COMPUTATION_FINISHED",
    Outcome.INVALID_ARGUMENT: "COMPUTATION_ERROR_INVALID_ARGUMENT",
    Outcome.EXAMPLE_ITERATOR_ERROR: "COMPUTATION_ERROR_EXAMPLE_ITERATOR",
    Outcome.TENSORFLOW_ERROR: "COMPUTATION_ERROR_TENSORFLOW",
    Outcome.INSUFFICIENT_DATA: "COMPUTATION_INSUFFICIENT_DATA",
    Outcome.INTERRUPTED: "COMPUTATION_INTERRUPTED",
}
"""The names of the opstats events that end a computation."""
_OUTCOMES: dict[type[errors.FlClientError], Outcome] = {
    errors.InvalidArgumentError: Outcome.INVALID_ARGUMENT,
    errors.ExampleIteratorError: Outcome.EXAMPLE_ITERATOR_ERROR,
    errors.InsufficientDataError: Outcome.INSUFFICIENT_DATA,
    errors.CancelledError: Outcome.INTERRUPTED,
    errors.RejectedError: Outcome.REJECTED,
    errors.DeclinedError: Outcome.DECLINED,
    errors.ServerAbortedError: Outcome.SERVER_ABORTED,
    errors.NetworkError: Outcome.NETWORK_ERROR,
    errors.CallError: Outcome.SERVER_ERROR,
    errors.FlClientError: Outcome.TENSORFLOW_ERROR,
}


def outcome_of(error: errors.FlClientError) -> Outcome:
    return next(outcome for kind, outcome in _OUTCOMES.items() if isinstance(error, kind))


@attrs.frozen(kw_only=True, eq=False, slots=False)
class RunResult:
    """How a run ended, what it read, and what it made."""

    outcome: Outcome
    message: str = ""
    """For a failure, its cause and, where there is one, the fix."""
    cause: BaseException | None = attrs.field(default=None, repr=False)
    """For an iterator error, the exception that the store raised."""
    engine: str | None = None
    """`lite`, `tensorflow` or `example_query`; None if the run ended before one was chosen."""
    seconds: float = 0.0
    example_count: int = 0
    """The examples read, over all passes, also if the run then failed."""
    example_bytes: int = 0
    collections: Mapping[str, CollectionStats] = attrs.Factory(dict)
    secure_tensors: Mapping[str, SecureTensor] = attrs.field(factory=dict, repr=False)
    eligibility: Eligibility | None = None
    protections: frozenset[str] = frozenset()
    """Which of `files`, `network` and `processes` an isolated computation had given up."""
    _saved: SavedFile | None = attrs.field(default=None, repr=False)
    _is_answer: bool = attrs.field(default=False, repr=False)
    """Whether the update is a store's answer to a query, which cannot diverge."""

    @property
    def update_bytes(self) -> bytes | None:
        """The update as the plan wrote it, ready to upload."""
        return None if self._saved is None else bytes(self._saved)

    @functools.cached_property
    def update(self) -> dict[str, Tensor]:
        """The update's tensors by name. Empty unless the run succeeded."""
        return checkpoints.copied(view_of_update(self))

    @functools.cached_property
    def warnings(self) -> tuple[str, ...]:
        """What the stores skipped or doubt, and why the update of a successful run may be of no use."""
        warnings = list(dict.fromkeys(warning for stats in self.collections.values() for warning in stats.warnings))
        if self.outcome is not Outcome.SUCCESS:
            return tuple(warnings)
        empty = [uri for uri, stats in self.collections.items() if not stats.example_count]
        warnings += [
            f"The plan got no examples from {f'collection {uri!r}' if uri else 'its source'}. Check that it has data."
            for uri in empty
        ]
        if self.example_count and not self._is_answer:
            warnings += _signs_of_divergence(view_of_update(self))
            if _has_only_zero_deltas(self.secure_tensors):
                warnings.append(_ALL_ZEROS)
        return tuple(warnings)


def view_of_update(result: RunResult) -> Mapping[str, Tensor]:
    """The update's tensors without a copy, for code that only looks at them."""
    return result._saved.tensors("The update") if result._saved else {}


def _signs_of_divergence(update: Mapping[str, Tensor]) -> list[str]:
    floats = {name: tensor for name, tensor in update.items() if tensor.dtype.kind == "f"}
    if not_finite := [name for name, tensor in floats.items() if not all(np.isfinite(x).all() for x in _parts(tensor))]:
        return [f"The computation diverged: {not_finite[0]!r} in the update is NaN or infinite. {_DIVERGENCE_FIX}"]
    # Plans from build-plan and from TensorFlow Federated send zeros in place of changes that are not finite.
    changes = [tensor for tensor in floats.values() if tensor.size > 1]
    if "weight" in floats and not floats["weight"].any():
        return [f"Training diverged, so the plan sends no change, with weight 0. {_DIVERGENCE_FIX}"]
    if changes and not any(part.any() for tensor in changes for part in _parts(tensor)):
        return [_ALL_ZEROS]
    return []


def _parts(tensor: Tensor) -> Iterator[Tensor]:
    """Bit by bit, since an isolated run's update is a mapped file."""
    return (np.frombuffer(window, tensor.dtype) for window in windows(tensor.ravel().view(np.uint8).data))


def _has_only_zero_deltas(tensors: Mapping[str, SecureTensor]) -> bool:
    """Whether all changes are the quantizer's zero, which is the middle of a range of bits, so a power of two."""
    deltas = [x.values for name, x in tensors.items() if DELTA_PREFIX in name and x.values.size > 1]
    extremes = {int(extreme) for delta in deltas for extreme in (delta.min(), delta.max())}
    return len(extremes) == 1 and extremes.pop().bit_count() == 1

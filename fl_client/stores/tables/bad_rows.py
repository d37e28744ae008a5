"""What happens to a row that cannot be an example: it is an error, or is skipped and counted."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import attrs

from fl_client.common.errors import CancelledError, ExampleIteratorError
from fl_client.datasets.findings import Findings, Skipped, reporting

_Item = TypeVar("_Item")
_SKIP_FIX = "To leave such rows out, give the option bad_rows=skip, as in FILE?bad_rows=skip."


@attrs.frozen
class BadRowPolicy:
    source: str | None = None
    """How messages name the source. None for one that takes no options, such as a Python object."""
    max_share: float | None = None
    """Of the rows, how many may be skipped. With None, a bad row is an error."""
    stop: threading.Event = attrs.Factory(threading.Event)


STRICT = BadRowPolicy()


class Tally:
    """Counts the good and the bad rows of one pass."""

    def __init__(self, policy: BadRowPolicy = STRICT, findings: Findings | None = None) -> None:
        """Without `findings`, the pass is one that looks ahead, and reports nothing."""
        self.policy, self.findings = policy, findings or Findings()
        self.skips = policy.max_share is not None
        self.good = self.bad = self._unfinished = 0
        self._first_bad = self._first_unfinished = ""
        self._topics: set[object] = set()

    def reject(self, problem: str, fix: str = "", count: int = 1) -> None:
        """Raises, unless bad rows are skipped. Both texts are whole sentences."""
        self._raise_unless_skipping(problem, fix)
        self.bad += count
        self._first_bad = self._first_bad or f"The first bad one: {problem}"
        self._report()

    def reject_unfinished(self, problem: str, fix: str = "") -> None:
        """For the last row of a file that is still being written. However short the file, that is not too many."""
        self._raise_unless_skipping(problem, fix)
        self._unfinished += 1
        self._first_unfinished = self._first_unfinished or f"An unfinished one: {problem}"
        self._report()

    def meet_infinity(self, place: str) -> bool:
        """Whether the row is to be kept. Some plans have a use for infinity, so it is no error."""
        if self.skips:
            self.reject(f"{place} is infinite.")
        else:
            self.warn_once("infinity", self._with_fix(f"{place} is infinite, which can spoil the whole result."))
        return not self.skips

    def warn_once(self, topic: object, warning: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            self.findings.warn(warning)

    @property
    def has_too_many(self) -> bool:
        share = self.policy.max_share
        return share is not None and self.bad > 0 and self.bad / (self.good + self.bad) > share

    def check_share(self) -> None:
        if self.has_too_many:
            raise ExampleIteratorError(
                f"{self.bad:,} of the {self.good + self.bad:,} rows of {self.policy.source} are bad, which is more "
                f"than the share max_bad_share={self.policy.max_share:g}. Correct them, or raise that option. "
                f"{self._first_bad}"
            )

    def check_stop(self) -> None:
        if self.policy.stop.is_set():
            raise CancelledError("The run was stopped.")

    def _raise_unless_skipping(self, problem: str, fix: str) -> None:
        if not self.skips:
            raise ExampleIteratorError(self._with_fix(f"{problem} {fix}".rstrip())) from None
        self.check_stop()

    def _with_fix(self, message: str) -> str:
        return message if self.policy.source is None else f"{message} {_SKIP_FIX}"

    def _report(self) -> None:
        reasons = list(filter(None, (self._first_bad, self._first_unfinished)))
        self.findings.note_skipped(str(self.policy.source), Skipped(self.bad + self._unfinished, reasons))


def screened(
    read: Callable[[Tally], Generator[_Item, None, None]], policy: BadRowPolicy
) -> Generator[_Item, None, None]:
    """The good rows of a pass, which fails if too many are bad.

    A plan may stop reading at any row, so the share cannot wait for the end. Nor should a bad start condemn a good
    file. So while the share is too high, a second pass goes ahead, to see whether it comes down again.
    """
    with reporting() as findings, contextlib.closing(read(tally := Tally(policy, findings))) as rows:
        if not tally.skips:
            yield from rows
            return
        with contextlib.closing(read(scout := Tally(policy))) as ahead:
            for row in rows:
                tally.good += 1
                if tally.has_too_many:
                    _look_ahead(ahead, scout, tally.good)
                yield row
        tally.check_share()


def _look_ahead(rows: Iterator[object], scout: Tally, good: int) -> None:
    """Reads past the first `good` rows, until the share is low enough. Raises if it never is."""
    while scout.good < good or scout.has_too_many:
        scout.check_stop()
        if next(rows, None) is None:
            scout.check_share()
            return
        scout.good += 1

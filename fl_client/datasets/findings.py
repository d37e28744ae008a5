"""What a store has to tell about a pass, beside its examples. It reaches the run through any factory in between."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator, Sequence

import attrs

_log = logging.getLogger(__name__)


@attrs.frozen
class Skipped:
    count: int
    reasons: Sequence[str]


@attrs.define
class Findings:
    """Those of one collection. Every pass adds to them, and what is found again counts once."""

    _skipped: dict[str, Skipped] = attrs.Factory(dict)
    _warnings: dict[str, None] = attrs.Factory(dict)

    def note_skipped(self, source: str, skipped: Skipped) -> None:
        if source not in self._skipped or skipped.count > self._skipped[source].count:
            self._skipped[source] = skipped

    def warn(self, warning: str) -> None:
        self._warnings[warning] = None

    @property
    def skipped_rows(self) -> int:
        return sum(skipped.count for skipped in self._skipped.copy().values())  # a store may be adding to it

    @property
    def warnings(self) -> tuple[str, ...]:
        skips = (
            f"Skipped {skipped.count:,} row(s) of {source}. {' '.join(skipped.reasons)}"
            for source, skipped in self._skipped.copy().items()
        )
        return (*skips, *self._warnings.copy())


current: contextvars.ContextVar[Findings | None] = contextvars.ContextVar("findings", default=None)


@contextlib.contextmanager
def reporting() -> Iterator[Findings]:
    """The findings of the collection that is being read. Outside a run, they go to the log."""
    if (findings := current.get()) is not None:
        yield findings
        return
    findings = Findings()
    try:
        yield findings
    finally:
        for warning in findings.warnings:
            _log.warning("%s", warning)

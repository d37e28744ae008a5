"""What a store may know of the device's earlier contributions to the query that it answers."""

import contextlib
import contextvars
import time
from collections.abc import Iterator

import attrs


@attrs.frozen(kw_only=True)
class SelectorContext:
    """The rows that are new have times from `since` up to, but not including, `until`. Both are Unix seconds."""

    since: int = 0
    """The `until` of the device's last contribution to this query, or 0 if it has made none."""
    until: int = attrs.Factory(lambda: int(time.time()))


_current: contextvars.ContextVar[SelectorContext | None] = contextvars.ContextVar("selector_context", default=None)


def selector_context() -> SelectorContext:
    """For a factory to call while it serves a run. A plan's SQL gets the same times as `:since` and `:until`."""
    return _current.get() or SelectorContext()


@contextlib.contextmanager
def serving(context: SelectorContext | None) -> Iterator[None]:
    """For the runs that start in the block."""
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)

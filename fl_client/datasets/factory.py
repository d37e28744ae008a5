"""The protocol through which a host supplies examples."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from fl_client.proto.plan_pb2 import ExampleSelector


@runtime_checkable
class ExampleIteratorFactory(Protocol):
    """A source of serialized examples. Its methods may be called from any thread."""

    def can_handle(self, selector: ExampleSelector) -> bool:
        """Whether this factory serves `selector`. The first factory to say yes is used.

        After a no, it is asked again with the other spelling of the URI: `app:/x` for `app:///x`, and the reverse.
        """
        ...

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        """Starts a fresh pass over the examples.

        If the result has a `close` method, it is called exactly once. An exception, here or while
        iterating, ends the run as `EXAMPLE_ITERATOR_ERROR`; `CancelledError` ends it as `INTERRUPTED`.
        """
        ...

    def should_collect_stats(self) -> bool:
        """Whether reads count in the run's totals and in opstats."""
        return True

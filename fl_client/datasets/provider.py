"""One run's access to the host's examples."""

import contextvars
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

import attrs
from google.protobuf.message import DecodeError

from fl_client.common.errors import CancelledError, ExampleIteratorError, FlClientError, KernelError
from fl_client.common.limits import Limits
from fl_client.datasets import findings
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.iterator import DatasetIterator, as_iterator_error
from fl_client.datasets.selectors import canonical_uri, spellings
from fl_client.opstats.records import CollectionStats
from fl_client.profiling import scopes
from fl_client.proto.plan_pb2 import ExampleSelector

TOKEN_SIZE = 16


def parse_selector(serialized: bytes) -> ExampleSelector:
    try:
        return ExampleSelector.FromString(serialized)
    except DecodeError:
        raise KernelError("the selector is not a serialized ExampleSelector") from None


class DatasetProvider:
    """Opens iterators for a run, and keeps their counts and their first error."""

    def __init__(self, stop: threading.Event, limits: Limits, token: bytes = b"") -> None:
        self.token = token or os.urandom(TOKEN_SIZE)
        """By which a graph finds this provider, while it is registered."""
        self._limits = limits
        self._factories: Sequence[ExampleIteratorFactory] = ()
        self._stop = stop
        # The host's code runs in the host's context, not under the engine's allocator, on whatever thread.
        self._context = contextvars.copy_context()
        self._opening = 0
        self._timed = scopes.timed_reads()
        self._lock = threading.RLock()
        self._open: dict[DatasetIterator, bool] = {}  # the value says whether its reads count
        self._totals: dict[str, CollectionStats] = {}
        self._findings: dict[str, findings.Findings] = {}
        self._uris: dict[str, str] = {}  # each collection is counted under the spelling that came first
        self._closed = False
        self.error: FlClientError | None = None
        """The first failure of any iterator, met by the graph or not."""
        self.error_reached_graph = False
        self.has_opened_a_store = False

    def serve(self, factories: Sequence[ExampleIteratorFactory]) -> None:
        """Sets the factories. They come late, since they depend on what the plan turns out to parse."""
        self._factories = tuple(factories)

    def open(self, selector: ExampleSelector) -> DatasetIterator:
        """A fresh pass over `selector`'s examples. A failure to start surfaces at its first read."""
        uri = self._uris.setdefault(canonical_uri(selector.collection_uri), selector.collection_uri)
        context = self._context.copy()
        context.run(findings.current.set, self._findings.setdefault(uri, findings.Findings()))
        try:
            with self._lock:
                self._opening += 1
            if self._closed:
                raise CancelledError
            factory, selector = self._factory_for(selector)
            counted = factory.should_collect_stats()
            iterator = self._wrap(context.run(factory.create_iterator, selector), uri, context)
            self.has_opened_a_store = True
        except Exception as error:
            failure = as_iterator_error(error, uri)
            self._record(failure)
            iterator, counted = self._wrap(_raising(failure), uri, context), False
        with self._lock:
            self._opening -= 1
            self._open[iterator] = counted
            if counted:
                self._totals.setdefault(uri, CollectionStats(0, 0, first_access=time.time()))
        return iterator

    def close(self, *, wait: bool = True) -> None:
        """Closes the iterators that the graph left unfinished; without `wait`, only those that are not stuck."""
        with self._lock:
            self._closed = True
            unfinished = list(self._open)
        for iterator in unfinished:
            if wait or not iterator.is_being_read():
                iterator.close()

    def is_in_a_store(self) -> bool:
        with self._lock:
            return bool(self._opening) or any(iterator.is_being_read() for iterator in self._open)

    def collections(self) -> dict[str, CollectionStats]:
        """What has been read so far, by collection URI."""
        with self._lock:
            totals = dict(self._totals)
            for iterator, counted in self._open.items():
                if counted:
                    _add(totals, iterator)
        return {uri: _with_findings(stats, self._findings[uri]) for uri, stats in totals.items()}

    def _factory_for(self, selector: ExampleSelector) -> tuple[ExampleIteratorFactory, ExampleSelector]:
        """The first factory that serves the collection, and the selector in the spelling that it knows."""
        for factory in self._factories:
            for spelled in spellings(selector):
                if factory.can_handle(spelled):
                    return factory, spelled
        uri = selector.collection_uri
        wanted = f"collection {uri!r}" if uri else "examples from no named collection"
        source = f"{{{uri!r}: FILE}}" if uri else "FILE"
        raise ExampleIteratorError(f"The plan reads {wanted}, but no source serves that. Add one: `examples={source}`.")

    def _wrap(self, source: Iterable[bytes], uri: str, context: contextvars.Context) -> DatasetIterator:
        return DatasetIterator(
            source,
            collection_uri=uri,
            stop=self._stop,
            limits=self._limits,
            context=context,
            timed=self._timed,
            on_failure=self._record_failed_read,
            on_close=self._retire,
        )

    def _record(self, error: FlClientError) -> None:
        with self._lock:
            self.error = self.error or error

    def _record_failed_read(self, error: FlClientError) -> None:
        self._record(error)
        self.error_reached_graph = True

    def _retire(self, iterator: DatasetIterator) -> None:
        with self._lock:
            if self._open.pop(iterator):
                _add(self._totals, iterator)


def _add(totals: dict[str, CollectionStats], iterator: DatasetIterator) -> None:
    before = totals[iterator.collection_uri]
    totals[iterator.collection_uri] = attrs.evolve(
        before,
        example_count=before.example_count + iterator.example_count,
        example_bytes=before.example_bytes + iterator.example_bytes,
    )


def _with_findings(stats: CollectionStats, found: findings.Findings) -> CollectionStats:
    return attrs.evolve(stats, skipped_rows=found.skipped_rows, warnings=found.warnings)


def _raising(error: FlClientError) -> Iterator[bytes]:
    yield from ()
    raise error

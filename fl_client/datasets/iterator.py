"""The iterator that stands between a graph and the host's examples."""

import abc
import contextlib
import contextvars
import errno
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fl_client.common.errors import CancelledError, ExampleIteratorError, FlClientError, MissingExtraError
from fl_client.common.limits import Limits

_log = logging.getLogger(__name__)


def as_iterator_error(error: Exception, collection_uri: str) -> FlClientError:
    """Translates whatever a store raised. Its text may quote an example, so only the cause keeps that."""
    if isinstance(error, ExampleIteratorError | MissingExtraError):
        return error
    if isinstance(error, CancelledError):
        cancelled = CancelledError("A store cancelled the run.")
        cancelled.store_error = error.store_error or error
        return cancelled
    collection = f"collection {collection_uri!r}" if collection_uri else "the examples"
    problem = type(error).__name__
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno in errno.errorcode:
        problem += f" ({os.strerror(error.errno).lower()})"
    translated = ExampleIteratorError(f"Reading {collection} failed with {problem}. RunResult.cause has the exception.")
    translated.store_error = error
    return translated


class RemoteExamples(abc.ABC):
    """A source in another process, where asking takes longer than reading."""

    @abc.abstractmethod
    def expect(self, count: float) -> None:
        """Says that the next `count` examples will be read, or all that are left. So they may be fetched early."""


class DatasetIterator:
    """One lazy, thread-safe pass over a source, which it counts and closes exactly once.

    After the end or a failure, every further read gives that same end or failure.
    """

    def __init__(
        self,
        source: Iterable[bytes],
        *,
        collection_uri: str,
        stop: threading.Event,
        limits: Limits,
        context: contextvars.Context,
        timed: Callable[[Iterator[Any], str], Iterator[Any]],
        on_failure: Callable[[FlClientError], None],
        on_close: Callable[["DatasetIterator"], None],
    ) -> None:
        self.collection_uri = collection_uri
        self.example_count = 0
        self.example_bytes = 0
        self._source = source
        self.remote = source if isinstance(source, RemoteExamples) else None
        self._examples = context.run(iter, source)
        self._reads = timed(map(context.run, itertools.repeat(next), itertools.repeat(self._examples)), collection_uri)
        self._limits = limits
        self._stop = stop
        self._on_failure = on_failure
        self._on_close = on_close
        self._lock = threading.RLock()
        self._closed = False
        self._failure: FlClientError | None = None

    def __iter__(self) -> "DatasetIterator":
        return self

    def __next__(self) -> bytes:
        with self._lock:
            if self._closed:
                raise self._failure or StopIteration
            try:
                if self._stop.is_set():
                    raise CancelledError
                example = next(self._reads)
                if type(example) is not bytes:
                    example = _as_bytes(example)
                if len(example) > self._limits.example_bytes:
                    raise ExampleIteratorError(f"An example {self._limits.exceeded('example_bytes')}.")
            except StopIteration:
                self.close()
                raise
            except Exception as error:
                self._failure = as_iterator_error(error, self.collection_uri)
                self._on_failure(self._failure)
                self.close()
                raise self._failure from None
            self.example_count += 1
            self.example_bytes += len(example)
            return example

    def is_being_read(self) -> bool:
        """Whether another thread is in the middle of a read."""
        if is_free := self._lock.acquire(blocking=False):
            self._lock.release()
        return not is_free

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            close_source(self._source, self._examples)
            self._on_close(self)


@contextlib.contextmanager
def iterating(source: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """An iterator over a host's source. Both are closed afterwards."""
    iterator = iter(source)
    try:
        yield iterator
    finally:
        close_source(source, iterator)


def close_source(source: object, iterator: object) -> None:
    """Closes both: an iterable such as a cursor may hand out a separate iterator."""
    for resource in [iterator] if iterator is source else [iterator, source]:
        try:
            if hasattr(resource, "close"):
                resource.close()
        except Exception as error:
            _log.warning("Closing an example iterator raised %s.", type(error).__name__)


def _as_bytes(example: object) -> bytes:
    if isinstance(example, bytes | bytearray | memoryview):
        return bytes(example)
    raise ExampleIteratorError(
        f"An example must be bytes, but the store gave a {type(example).__name__}. "
        "Serialize it first, for a tf.train.Example with SerializeToString()."
    )

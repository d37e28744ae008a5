"""Turns whatever a user passes as `examples` into factories."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.files import PathLike
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores import tfrecord

Source: TypeAlias = PathLike | Iterable[Any] | Callable[[], Iterable[bytes]] | ExampleIteratorFactory
Examples: TypeAlias = Source | Mapping[str, Source] | None


def as_factories(examples: Examples) -> list[ExampleIteratorFactory]:
    if examples is None:
        return []
    if isinstance(examples, Mapping):
        return [_ForCollection(uri, factory) for uri, source in examples.items() for factory in as_factories(source)]
    if isinstance(examples, ExampleIteratorFactory):
        return [examples]
    if hasattr(examples, "can_handle") or hasattr(examples, "create_iterator"):
        raise InvalidArgumentError(
            f"{type(examples).__name__} needs the methods can_handle, create_iterator and should_collect_stats. "
            "Subclass fl_client.ExampleIteratorFactory."
        )
    if isinstance(examples, list | tuple) and examples and hasattr(examples[0], "create_iterator"):
        return [factory for item in examples for factory in as_factories(item)]
    return [_ForAnySelector(_opener(examples))]


def _opener(source: Any) -> Callable[[], Iterable[bytes]]:
    if isinstance(source, str | os.PathLike):
        return lambda: tfrecord.read_records(Path(source))
    if isinstance(source, list | tuple) and source and all(isinstance(item, str | os.PathLike) for item in source):
        return lambda: _one_after_another([Path(item) for item in source])
    if callable(source):
        return source
    if isinstance(source, Iterator):
        return _only_once(source)
    if isinstance(source, Iterable) and not isinstance(source, bytes | bytearray):
        return lambda: iter(source)
    raise InvalidArgumentError(
        "examples must be a path, a sequence of serialized examples, a callable that returns an iterator of them, "
        f"a dict from URI to one of those, or factories; it is {type(source).__name__}."
    )


def _one_after_another(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        yield from tfrecord.read_records(path)


def _only_once(iterator: Iterator[bytes]) -> Callable[[], Iterator[bytes]]:
    """A second pass over an iterator would look like an empty store."""
    unused = [iterator]

    def take() -> Iterator[bytes]:
        try:
            return unused.pop()
        except IndexError:
            raise ExampleIteratorError(
                "The plan reads its examples more than once, but an iterator can be read only once. "
                "Pass a list, or a callable that returns a fresh iterator."
            ) from None

    return take


@attrs.frozen
class _ForAnySelector(ExampleIteratorFactory):
    open: Callable[[], Iterable[bytes]]

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        return self.open()


@attrs.frozen
class _ForCollection(ExampleIteratorFactory):
    uri: str
    factory: ExampleIteratorFactory

    def can_handle(self, selector: ExampleSelector) -> bool:
        return selector.collection_uri == self.uri and self.factory.can_handle(selector)

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        return self.factory.create_iterator(selector)

    def should_collect_stats(self) -> bool:
        return self.factory.should_collect_stats()

"""Turns whatever a user passes as `examples` into factories."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.selectors import canonical_uri
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.file_store import FileStore
from fl_client.stores.formats import memory
from fl_client.stores.needs import Needs, PlanAwareStore, for_plan
from fl_client.stores.object_store import ObjectStore

Examples: TypeAlias = PathLike | Iterable[Any] | Callable[[], Iterable[Any]] | ExampleIteratorFactory | None


def as_factories(examples: Any, needs: Needs) -> list[ExampleIteratorFactory]:
    if examples is None:
        return []
    if isinstance(examples, str | os.PathLike):
        examples = FileStore(examples)
    if isinstance(examples, PlanAwareStore) and isinstance(examples, ExampleIteratorFactory):
        return [for_plan(examples, needs)]
    if isinstance(examples, Mapping) and maps_uris(examples, needs):
        if len({canonical_uri(str(uri)) for uri in examples}) < len(examples):
            raise InvalidArgumentError("examples names a collection twice: app:///x is the same as app:/x. Keep one.")
        # The key None, which serves every other collection, goes last.
        by_uri = sorted(examples.items(), key=lambda pair: pair[0] is None)
        found = [(uri, factory) for uri, source in by_uri for factory in as_factories(source, needs)]
        return [factory if uri is None else _ForCollection(str(uri), factory) for uri, factory in found]
    if isinstance(examples, Mapping) or memory.column_names(examples) is not None:
        return [ObjectStore(lambda: examples, needs)]
    if isinstance(examples, ExampleIteratorFactory):
        return [examples]
    if hasattr(examples, "can_handle") or hasattr(examples, "create_iterator"):
        raise InvalidArgumentError(
            f"{type(examples).__name__} needs the methods can_handle, create_iterator and should_collect_stats. "
            "Subclass fl_client.ExampleIteratorFactory."
        )
    if isinstance(examples, list | tuple) and examples and _is_path_or_factory(examples[0]):
        factories = [factory for item in examples for factory in as_factories(item, needs)]
        are_paths = len(examples) > 1 and all(isinstance(item, str | os.PathLike) for item in examples)
        return [_OneAfterAnother(factories, needs)] if are_paths else factories
    return [ObjectStore(_opener(examples), needs)]


def named(factories: Sequence[ExampleIteratorFactory], uri: str) -> ExampleIteratorFactory | None:
    """The source that was given for exactly this URI. No other may answer for an internal collection."""
    return next((each for each in factories if isinstance(each, _ForCollection) and each.serves(uri)), None)


def _is_path_or_factory(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or hasattr(item, "create_iterator")


def maps_uris(mapping: Mapping[Any, Any], needs: Needs) -> bool:
    """Whether the keys are collections' URIs, as opposed to columns' names."""
    if any(key is None or key == "" or key in needs.collections or ":/" in str(key) for key in mapping):
        return True
    return all(
        _is_path_or_factory(value)
        or callable(value)
        or isinstance(value, Mapping | Iterator)
        or memory.column_names(value)
        for value in mapping.values()
    )


def _opener(source: Any) -> Callable[[], Iterable[Any]]:
    if callable(source):
        return source
    if isinstance(source, Iterator):
        return _only_once(source)
    if isinstance(source, Iterable) and not isinstance(source, bytes | bytearray):
        return lambda: source if isinstance(source, list | tuple) else iter(source)
    raise InvalidArgumentError(
        "examples must be a path, a table, a sequence of dicts or of serialized examples, a callable that returns "
        f"an iterator of them, a dict from URI to one of those, or factories; it is {type(source).__name__}."
    )


def _only_once(iterator: Iterator[Any]) -> Callable[[], Iterator[Any]]:
    """Refuses a second pass over an iterator, which would look like an empty store."""
    unused = [iterator]

    def take() -> Iterator[Any]:
        try:
            return unused.pop()
        except IndexError:
            raise ExampleIteratorError(
                "The plan reads its examples more than once, but an iterator can be read only once. "
                "Pass a list, or a callable that returns a fresh iterator."
            ) from None

    return take


@attrs.frozen
class _OneAfterAnother(ExampleIteratorFactory):
    stores: Sequence[Any]
    needs: Needs

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> Iterator[bytes]:
        if self.needs.vectors_of(selector):
            raise ExampleIteratorError("An example query takes one source. Name several files with a glob.")
        for store in self.stores:
            with contextlib.closing(store.create_iterator(selector)) as examples:
                yield from examples


@attrs.frozen
class _ForCollection(ExampleIteratorFactory):
    uri: str
    factory: ExampleIteratorFactory

    def serves(self, uri: str) -> bool:
        return canonical_uri(uri) == canonical_uri(self.uri)

    def can_handle(self, selector: ExampleSelector) -> bool:
        return self.serves(selector.collection_uri) and self.factory.can_handle(selector)

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        return self.factory.create_iterator(selector)

    def should_collect_stats(self) -> bool:
        return self.factory.should_collect_stats()

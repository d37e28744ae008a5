"""The factory for examples that the host holds as Python objects."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.iterator import close_source, iterating
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.answers import answer
from fl_client.stores.formats import memory
from fl_client.stores.needs import Needs
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows

_ORIGIN = "The table given as examples"


@attrs.frozen
class ObjectStore(ExampleIteratorFactory):
    open: Callable[[], Any]
    """Gives a table of columns, or an iterable of dicts or of serialized examples."""
    needs: Needs

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        source = self.open()
        if isinstance(source, Mapping) or memory.column_names(source) is not None:
            self.needs.check_selector(selector)
            return answer({"": functools.partial(memory.columns, source, _ORIGIN)}, selector, self.needs)
        if isinstance(source, list | tuple) and source and isinstance(source[0], bytes):
            self.needs.check_selector(selector, is_serialized=True)
            return iter(source)
        items = iter(source)
        return _Closing(self._examples(items, selector), source, items)

    def _examples(self, items: Iterator[Any], selector: ExampleSelector) -> Iterator[bytes]:
        """The items as examples. The first shows what they are, and is not read before the graph asks for it."""
        first = list(itertools.islice(items, 1))
        # Not `yield from items`, which would close them a second time.
        unread = [itertools.chain(first, items)]
        is_serialized = not (first and memory.is_record(first[0]))
        self.needs.check_selector(selector, is_serialized=is_serialized)
        if is_serialized:
            yield from unread.pop()
            return

        def rows(wanted: Wanted) -> Rows:
            with contextlib.nullcontext(unread.pop()) if unread else iterating(self.open()) as records:
                yield from memory.records(enumerate(records, 1), _ORIGIN, wanted)

        yield from answer({"": rows}, selector, self.needs)


@attrs.frozen
class _Closing:
    """Closes the host's source even if nothing was read, which a generator's `finally` would not."""

    examples: Iterator[bytes]
    source: Any
    items: Iterator[Any]

    def __iter__(self) -> Iterator[bytes]:
        return self.examples

    def close(self) -> None:
        close_source(self.source, self.items)

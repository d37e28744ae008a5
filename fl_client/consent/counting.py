"""Counts the examples behind an update, in a way that reading the same few again cannot raise."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import attrs
from google.protobuf.message import DecodeError

from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.iterator import iterating
from fl_client.datasets.selectors import FEDSQL_CRITERIA, SLICES_URI
from fl_client.engines.client_graph import needs_of
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import Plan
from fl_client.proto.plan_pb2 import ExampleQueryResult, ExampleSelector
from fl_client.stores import history
from fl_client.stores.needs import Needs
from fl_client.stores.sources import Examples, as_factories, named


def has_sql(selector: ExampleSelector) -> bool:
    return selector.criteria.TypeName() == FEDSQL_CRITERIA


@attrs.define
class ExampleCounter:
    """Passes are not added up, even over different collections, since one source may serve them all."""

    counts_sql: bool
    """A plan's SQL can make any number of rows out of one."""
    longest_pass: int = 0
    skipped_sql: bool = False

    @contextlib.contextmanager
    def watching(self, examples: Examples, plan: Plan, options: RunOptions) -> Iterator[Examples]:
        """The examples to run the plan on. A read that outlasts the block is stopped."""
        needs = needs_of(plan, options, threading.Event())
        factories = as_factories(examples, needs)
        internal = [named(factories, history.URI), named(factories, SLICES_URI)]
        try:
            yield [x if x in internal else _Counted(x, self, needs) for x in factories]
        finally:
            needs.stop.set()


@attrs.frozen
class _Counted(ExampleIteratorFactory):
    factory: ExampleIteratorFactory
    counter: ExampleCounter
    needs: Needs

    def can_handle(self, selector: ExampleSelector) -> bool:
        return self.factory.can_handle(selector)

    def should_collect_stats(self) -> bool:
        return self.factory.should_collect_stats()

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        if has_sql(selector) and not self.counter.counts_sql:
            self.counter.skipped_sql = True
        elif self.should_collect_stats():
            return self._count(selector)
        return self.factory.create_iterator(selector)

    def _count(self, selector: ExampleSelector) -> Iterator[bytes]:
        is_a_query_result = bool(self.needs.vectors_of(selector))
        with iterating(self.factory.create_iterator(selector)) as examples:
            for number, example in enumerate(examples, 1):
                count = _rows_in(example) if is_a_query_result else number
                self.counter.longest_pass = max(self.counter.longest_pass, count)
                yield example


def _rows_in(result: bytes) -> int:
    try:
        return ExampleQueryResult.FromString(result).stats.output_rows_count
    except (DecodeError, TypeError):  # the run says what is wrong with it
        return 0

"""Stores for tests and simulations."""

import itertools
import time
from collections.abc import Generator, Sequence
from typing import Any

import attrs

from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.iterator import iterating
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.needs import PlanAwareStore
from fl_client.stores.sources import as_factories


@attrs.define
class _Usage:
    selectors: list[ExampleSelector] = attrs.Factory(list)
    reads: int = 0


class MemoryStore(PlanAwareStore, ExampleIteratorFactory):
    """Serves anything that `run_plan` takes as `examples`, and records how it is used."""

    def __init__(self, examples: Any) -> None:
        self._examples, self._usage = examples, _Usage()

    @property
    def selectors(self) -> Sequence[ExampleSelector]:
        """One for each pass that a plan has started."""
        return self._usage.selectors

    @property
    def reads(self) -> int:
        return self._usage.reads

    def can_handle(self, selector: ExampleSelector) -> bool:
        return any(factory.can_handle(selector) for factory in as_factories(self._examples, self._needs))

    def create_iterator(self, selector: ExampleSelector) -> Generator[bytes, None, None]:
        self._usage.selectors.append(selector)
        factory = next(each for each in as_factories(self._examples, self._needs) if each.can_handle(selector))
        with iterating(factory.create_iterator(selector)) as examples:
            for count in itertools.count():
                self._before_read(count)
                if (example := next(examples, None)) is None:
                    return
                self._usage.reads += 1
                yield example

    def _before_read(self, count: int) -> None:
        pass


class FailingStore(MemoryStore):
    """Raises `error` once a pass has given `after` examples. A `CancelledError` interrupts the run."""

    def __init__(self, examples: Any = (), *, after: int = 0, error: Exception | None = None) -> None:
        super().__init__(examples)
        self._after, self._error = after, error or OSError("the store failed on purpose")

    def _before_read(self, count: int) -> None:
        if count == self._after:
            raise self._error


class SlowStore(MemoryStore):
    """Takes `delay` seconds for each read."""

    def __init__(self, examples: Any, *, delay: float) -> None:
        super().__init__(examples)
        self._delay = delay

    def _before_read(self, count: int) -> None:
        time.sleep(self._delay)

"""Federated select: a graph asks for slices of the server's model by key, and gets the path of a file for each."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.iterator import iterating
from fl_client.datasets.selectors import SLICES_URI
from fl_client.proto.plan_pb2 import ExampleSelector


@attrs.frozen
class SliceStore(ExampleIteratorFactory):
    source: ExampleIteratorFactory | None
    """It yields the slices' contents."""
    put: Callable[[bytes], Path]

    def can_handle(self, selector: ExampleSelector) -> bool:
        return selector.collection_uri == SLICES_URI

    def should_collect_stats(self) -> bool:
        return False

    def create_iterator(self, selector: ExampleSelector) -> Iterator[bytes]:
        if self.source is None:
            raise ExampleIteratorError(
                "The plan reads slices from a server. "
                f"Check in to one, or in Python give `run_plan` a factory for {SLICES_URI!r}."
            )
        with iterating(self.source.create_iterator(selector)) as contents:
            yield from (os.fsencode(self.put(content)) for content in contents)

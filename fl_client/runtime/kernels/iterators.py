"""The ways in which a graph consumes a dataset."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

import attrs
import numpy as np

from fl_client.common.errors import EndOfDataError, KernelError
from fl_client.common.tensors import DType, Tensor
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.datasets import Dataset, Element, Elements
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.registry import DATA, Function, acts, views
from fl_client.runtime.ownership import exclusive_copies


@attrs.define(eq=False)
class GraphIterator(Handle):
    elements: Elements | None = None

    def advance(self) -> Element | None:
        if self.elements is None:
            raise KernelError("the iterator is read before it is initialized")
        return next(self.elements, None)


@attrs.frozen(eq=False)
class Optional(Handle):
    element: Element | None


@acts("ReduceDataset", loop_body="f", takes=["f", "Tstate", "donated", "run"], returns_many=True)
def reduce(
    source: Dataset, *inputs: Any, f: Function, Tstate: tuple[DType, ...], donated: frozenset[int], run: RunContext
) -> tuple[Any, ...]:
    state, captured = exclusive_copies(inputs[: len(Tstate)], donated), inputs[len(Tstate) :]
    with source.sure_to_give(math.inf).open() as elements:
        for element in elements:
            run.check_stop()
            state = f(*state, *element, *captured)
    return state


@acts("DatasetToSingleElement", returns_many=True)
def single_element(source: Dataset) -> tuple[Any, ...]:
    with source.open() as elements:
        found = list(itertools.islice(elements, 2))
    if len(found) != 1:
        raise KernelError("the dataset must have exactly one element")
    return found[0]


@acts("AnonymousIteratorV3", "AnonymousIterator")
def anonymous_iterator() -> GraphIterator:
    return GraphIterator()


@acts("AnonymousIteratorV2", returns_many=True)
def anonymous_iterator_and_deleter() -> tuple[GraphIterator, Handle]:
    return GraphIterator(), Handle()


@acts("IteratorV2", "Iterator", takes=["shared_name", "site", "run"])
def named_iterator(*, shared_name: str = "", site: Hashable, run: RunContext) -> GraphIterator:
    return run.resource(("iterator", shared_name or site), GraphIterator)


@acts("MakeIterator", returns_many=True)
def make_iterator(source: Dataset, iterator: GraphIterator) -> tuple[()]:
    if iterator.elements is not None:
        iterator.elements.close()
    iterator.elements = source.start()
    return ()


@acts("IteratorGetNext", "IteratorGetNextSync", returns_many=True)
def next_element(iterator: GraphIterator) -> tuple[Any, ...]:
    element = iterator.advance()
    if element is None:
        raise EndOfDataError("the iterator has no more elements")
    return element


@acts("IteratorGetNextAsOptional")
def next_optional(iterator: GraphIterator) -> Optional:
    return Optional(iterator.advance())


@views("OptionalFromValue")
def optional_from_value(*element: Any) -> Optional:
    return Optional(element)


@views("OptionalNone")
def optional_none() -> Optional:
    return Optional(None)


@views("OptionalHasValue")
def has_value(optional: Optional) -> Tensor:
    return np.array(optional.element is not None)


@views("OptionalGetValue", shaped_by=DATA, returns_many=True)
def get_value(optional: Optional) -> tuple[Any, ...]:
    if optional.element is None:
        raise KernelError("the optional has no value")
    return optional.element

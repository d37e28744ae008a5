"""Writes any store as a TFRecord file."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from fl_client.common import publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.datasets.provider import DatasetProvider
from fl_client.datasets.selectors import canonical_uri
from fl_client.engines.client_graph import needs_of
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import load_plan
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.locations import matches, split_source
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories


def convert(
    sources: Sequence[str], output: Path, *, plan: PathLike | None, collection: str | None, limits: Limits
) -> int:
    """Returns the number of examples. They are typed as `plan` parses them or, without one, as their cells look."""
    publishing.check_destination(output, is_directory=False)
    inputs = (path for source in sources for path in matches(split_source(source)[0]))
    if output.exists() and any(path.exists() and os.path.samefile(path, output) for path in inputs):  # noqa: PTH121
        raise InvalidArgumentError(f"{output} is one of the sources, and would be lost. Choose another output.")
    needs = Needs(limits=limits)
    if plan is not None:
        needs = needs_of(load_plan(plan, limits=limits), RunOptions(limits=limits))
    provider = DatasetProvider(needs.stop, limits)
    provider.serve(as_factories(list(sources), needs))
    with publishing.writing(output), contextlib.closing(provider.open(_selector(needs, collection))) as examples:
        return write_records(output, examples)


def _selector(needs: Needs, collection: str | None) -> ExampleSelector:
    known = list(dict.fromkeys(canonical_uri(uri) for uri in needs.collections if uri is not None))
    if collection is None and len(known) > 1:
        raise InvalidArgumentError(f"The plan reads the collections {known}. Choose one with --collection.")
    uri = "".join(known) if collection is None else canonical_uri(collection)
    if known and uri not in known and None not in needs.collections:
        raise InvalidArgumentError(f"The plan does not read {collection!r}. Choose one of {known}.")
    selectors = (query.example_selector for query in needs.queries)
    matching = (selector for selector in selectors if canonical_uri(selector.collection_uri) == uri)
    return next(matching, ExampleSelector(collection_uri=uri))

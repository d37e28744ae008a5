"""Writes any store as a TFRecord file."""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.datasets.provider import DatasetProvider
from fl_client.datasets.selectors import canonical_uri
from fl_client.engines.graphs import needs_of
from fl_client.engines.job import choose_engine
from fl_client.plan import outputs
from fl_client.plan.loading import load_plan
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.locations import matches, split_source
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories


def convert(sources: Sequence[str], output: Path, *, plan: PathLike | None, collection: str | None) -> int:
    """Returns the number of examples. They are typed as `plan` parses them or, without one, as their cells look."""
    outputs.check_destination(output, is_directory=False)
    inputs = (path for source in sources for path in matches(split_source(source)[0]))
    if output.exists() and any(path.exists() and os.path.samefile(path, output) for path in inputs):  # noqa: PTH121
        raise InvalidArgumentError(f"{output} is one of the sources, and would be lost. Choose another output.")
    needs = Needs()
    if plan is not None:
        loaded = load_plan(plan)
        needs = needs_of(loaded, choose_engine(loaded, "auto"), needs.stop)
    provider = DatasetProvider(threading.Event())
    provider.serve(as_factories(list(sources), needs))
    with outputs.writing(output), contextlib.closing(provider.open(_selector(needs, collection))) as examples:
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

"""What a run wants from its stores."""

import copy
import threading
from collections.abc import Sequence
from typing import TypeVar

import attrs

from fl_client.datasets.features import FeatureSpec
from fl_client.proto.plan_pb2 import ExampleQuerySpec, ExampleSelector

_Store = TypeVar("_Store", bound="NeedsThePlan")


@attrs.frozen(kw_only=True)
class Needs:
    collections: Sequence[str | None] = ()
    features: Sequence[FeatureSpec] | None = None
    """None if no graph parses the examples. They then hold every column."""
    queries: Sequence[ExampleQuerySpec.Query] = ()
    rows_to_count: int | None = None
    """If set, a table answers as to an example query, with only its number of rows, counted up to this."""
    stop: threading.Event = attrs.Factory(threading.Event)

    def features_of(self, uri: str) -> list[FeatureSpec] | None:
        if self.features is None:
            return None
        by_name: dict[str, FeatureSpec] = {}
        for feature in self.features:
            if uri in feature.collections or not feature.collections:
                # Once collections are zipped, there is no telling which of them must have the feature.
                certain = attrs.evolve(feature, required=feature.required and len(feature.collections) <= 1)
                if feature.name not in by_name or certain.required:
                    by_name[feature.name] = certain
        return list(by_name.values())

    def vectors_of(self, selector: ExampleSelector) -> list[ExampleQuerySpec.Vector]:
        """Empty unless `selector` belongs to a structured example query."""
        queries = (query for query in self.queries if query.example_selector == selector)
        return [vector for query in queries for _, vector in sorted(query.output_vector_specs.items())]


class NeedsThePlan:
    """A factory that types its examples for the plan that reads them."""

    _needs = Needs()


def for_plan(store: _Store, needs: Needs) -> _Store:
    """A copy for one run. The host's own store stays free for others."""
    bound = copy.copy(store)
    bound._needs = needs
    return bound

"""What a run wants from its stores."""

import copy
import functools
import logging
import threading
from collections.abc import Sequence
from typing import TypeVar

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.datasets.features import FeatureSpec
from fl_client.datasets.selectors import app_defined_field, canonical_uri, spellings, sql_queries
from fl_client.proto.plan_pb2 import ExampleQuerySpec, ExampleSelector

_Store = TypeVar("_Store", bound="PlanAwareStore")
_warn_once = functools.lru_cache(logging.getLogger(__name__).warning)


@attrs.frozen(kw_only=True)
class Needs:
    collections: Sequence[str | None] = ()
    features: Sequence[FeatureSpec] | None = None
    """None if no graph parses the examples. They then hold every column."""
    queries: Sequence[ExampleQuerySpec.ExampleQuery] = ()
    rows_to_count: int | None = None
    """If set, a table answers as to an example query, with only its number of rows, counted up to this."""
    limits: Limits = attrs.Factory(Limits)
    stop: threading.Event = attrs.Factory(threading.Event)

    def features_of(self, uri: str) -> list[FeatureSpec] | None:
        if self.features is None:
            return None
        by_name: dict[str, FeatureSpec] = {}
        for feature in self.features:
            uris = set(map(canonical_uri, feature.collections))
            if canonical_uri(uri) in uris or not uris:
                # Once collections are zipped, there is no telling which of them must have the feature.
                certain = attrs.evolve(feature, required=feature.required and len(uris) <= 1)
                if feature.name not in by_name or certain.required:
                    by_name[feature.name] = certain
        return list(by_name.values())

    def vectors_of(self, selector: ExampleSelector) -> list[ExampleQuerySpec.OutputVectorSpec]:
        """The vectors to fill; none unless `selector` belongs to a structured example query."""
        queries = (query for query in self.queries if query.example_selector in spellings(selector))
        return [vector for query in queries for _, vector in sorted(query.output_vector_specs.items())]

    def check_selector(self, selector: ExampleSelector, *, runs_sql: bool = False, is_serialized: bool = False) -> None:
        """Raises if a store of ours would give rows that the selector may be meant to leave out."""
        has_sql = bool(sql_queries(selector))
        if is_serialized and (self.vectors_of(selector) or self.rows_to_count is not None):
            return  # it holds no rows, but the host's own answer to the query
        if has_sql and not runs_sql:
            raise ExampleIteratorError(
                "The plan brings SQL, which needs one SQLite file, or a file such as CSV, as its source."
            )
        if (field := app_defined_field(selector)) and not selector.collection_uri.startswith("internal:"):
            problem = f"The plan's selector has {field}, which only a factory of your own can honour."
            if self.queries:  # the rows themselves would be sent
                raise ExampleIteratorError(problem)
            _warn_once("%s The plan gets all the examples.", problem)


class PlanAwareStore:
    """A factory that types its examples for the plan that reads them."""

    _needs = Needs()


def for_plan(store: _Store, needs: Needs) -> _Store:
    """A copy for one run. The host's own store stays free for others."""
    bound = copy.copy(store)
    bound._needs = needs
    return bound

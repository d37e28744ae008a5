"""What an ExampleSelector asks for: which collection, and which of its examples."""

import copy
import re
from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.proto_fields import unsupported_fields
from fl_client.proto.criteria_pb2 import OpStatsSelectionCriteria, SelectionCriteria, SqlQuery
from fl_client.proto.plan_pb2 import ExampleSelector

_Criteria = TypeVar("_Criteria", bound=Message)

FEDSQL_CRITERIA = "fedsql.SelectionCriteria"
SLICES_URI = "internal:/federated_select"
_WITHOUT_AUTHORITY = re.compile(r"([a-zA-Z][\w+.-]*):(?://)?(/(?!/).*)", re.DOTALL)
_REFUSED_FIELDS = (
    "inner_selection_criteria",
    "min_client_sql_version",
    "event_time_column_configs",
    "privacy_id_config",
    "partition_key_config",
    "output_blob_id",
)


def canonical_uri(uri: str) -> str:
    """The one spelling by which collections are compared: `app:///x` is `app:/x`."""
    match = _WITHOUT_AUTHORITY.fullmatch(uri)
    return f"{match[1]}:{match[2]}" if match else uri


def spellings(selector: ExampleSelector) -> Iterator[ExampleSelector]:
    """The selector as it is, and then with the other spelling of its URI, if there is one."""
    yield selector
    if match := _WITHOUT_AUTHORITY.fullmatch(uri := selector.collection_uri):
        other = copy.copy(selector)
        other.collection_uri = f"{match[1]}://{match[2]}" if uri == canonical_uri(uri) else canonical_uri(uri)
        yield other


def sql_queries(selector: ExampleSelector) -> dict[str, SqlQuery]:
    """The selector's SQL queries by name. A lone one has the empty name."""
    if selector.criteria.TypeName() != FEDSQL_CRITERIA:
        return {}
    criteria = _parse(SelectionCriteria, selector)
    queries = dict(sorted(criteria.client_queries.sql_queries.items()))
    if queries and criteria.client_query.raw_sql:
        raise _refusal("both client_query and client_queries")
    strategy = criteria.contribution_strategy
    if criteria.HasField("contribution_strategy") and not strategy.recontribute_inputs_each_participation:
        raise _refusal("a contribution_strategy that sends each row only once")
    queries = queries or {"": criteria.client_query}
    if any(query.sql_dialect not in (SqlQuery.UNKNOWN, SqlQuery.SQLITE) for query in queries.values()):
        raise _refusal("an sql_dialect other than SQLite")
    return queries


def opstats_criteria(selector: ExampleSelector) -> OpStatsSelectionCriteria:
    if selector.HasField("criteria") and not selector.criteria.type_url.endswith(".OpStatsSelectionCriteria"):
        raise _refusal("criteria other than OpStatsSelectionCriteria for the device's history")
    return _parse(OpStatsSelectionCriteria, selector)


def app_defined_field(selector: ExampleSelector) -> str | None:
    """Names a part of the selector whose meaning only the app's own factory can know."""
    if selector.criteria.type_url and selector.criteria.TypeName() != FEDSQL_CRITERIA:
        return f"criteria of the type {selector.criteria.TypeName()!r}"
    if selector.resumption_token.ByteSize():
        return "a resumption_token"
    return next(unsupported_fields(selector), None)


def _parse(kind: type[_Criteria], selector: ExampleSelector) -> _Criteria:
    try:
        criteria = kind.FromString(selector.criteria.value)
    except DecodeError:
        raise ExampleIteratorError(f"The plan's {kind.__name__} are malformed. Tell its author.") from None
    if field := next(unsupported_fields(criteria, _REFUSED_FIELDS), None):
        raise _refusal(field)
    return criteria


def _refusal(field: str) -> ExampleIteratorError:
    return ExampleIteratorError(
        f"The plan's selector has {field}, which fl-client's stores cannot honour. Tell its author, "
        "or serve the collection from a factory of your own."
    )

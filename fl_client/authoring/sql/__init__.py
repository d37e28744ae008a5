"""From a question in SQL to a plan. It runs on the base install."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from fl_client.authoring.sql.plans import full_plan
from fl_client.authoring.sql.settings import DEFAULT_DELTA, Settings, typed_columns
from fl_client.authoring.sql.statement import Statement
from fl_client.authoring.sql.trying import try_query
from fl_client.common import progress, publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.plan.loading import client_part
from fl_client.proto.plan_pb2 import GroupSpec


@attrs.frozen
class BuiltQuery:
    """What `build_query` made. The paths are None without an `output`."""

    plan: Path | None
    server_plan: Path | None
    tried: Sequence[Mapping[str, Any]] | None
    """With `try_on`, the rows that this device would send."""


def build_query(
    sql: str,
    *,
    sums: str | Sequence[str],
    group_by: str | Sequence[str] = (),
    output: PathLike | None = None,
    min_devices: int = 1,
    max_groups: int | None = None,
    max_values: Mapping[str, float] | None = None,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    keys: PathLike | Sequence[Any] | None = None,
    secure_aggregation: bool = False,
    period: int | str | None = None,
    collection: str = "app:/query",
    try_on: PathLike | None = None,
) -> BuiltQuery:
    """Writes `plan.pb` and `server_plan.pb` for a query whose rows the server adds up by group.

    Args:
        sql: One SQLite SELECT, which each device runs on its own tables.
        sums: The columns to add up, each as `NAME`, `NAME:integer` or `NAME:real`.
        group_by: The columns to group by, each as `NAME` for text, or `NAME:integer`.
        output: The folder for the two files.
        min_devices: Groups with fewer devices are left out of the answer.
        max_groups: The most groups that one device adds to. One that has more keeps a random choice.
        max_values: For a sum's name, the most that one device adds to it in a group, or takes from it.
        epsilon: Makes each round's answer differentially private. The server then needs the privacy extra.
        delta: With `epsilon`, the other half of that guarantee.
        keys: The only groups to count: a table's file with a column for each key, or a list of keys or of tuples.
        secure_aggregation: The server sees only cohorts' sums. It needs `keys` and `max_values`.
        period: A device answers once in each period, not just once. Seconds, or such as `12h` or `1d`.
        collection: The URI under which devices serve their tables.
        try_on: One device's file, to run the query on first.

    Raises:
        FlClientError: The message names the cause and the fix.
    """
    statement = Statement.of(sql)
    settings = Settings(
        group_by=typed_columns(group_by, "`group_by=`", ("text", "integer")),
        sums=typed_columns(sums, "`sums=`", ("number", "integer", "real")),
        min_devices=min_devices,
        max_groups=max_groups,
        max_values=max_values or {},
        epsilon=epsilon,
        delta=delta,
        keys=keys,
        secure_aggregation=secure_aggregation,
        period=period,
    )
    statement.check_columns([*settings.group_by, *settings.sums])
    statement.check_pooling(repeats=period is not None)
    if output is None and try_on is None:
        raise InvalidArgumentError("Name a folder for the plan, `output=DIR`, or a file to try it on, `try_on=FILE`.")
    spec, wrapped, tried = settings.spec(), statement.wrapped(settings.group_by, settings.sums), None
    if try_on is not None:
        progress.step("Running the query on %s", try_on)
        unmasked = GroupSpec.FromString(spec.SerializeToString())
        unmasked.is_secure = False
        tried = try_query(full_plan(*wrapped, unmasked, collection), try_on, statement.table)
    if output is None:
        return BuiltQuery(None, None, tried)
    plan, folder = full_plan(*wrapped, spec, collection), Path(output)
    if (folder / "server_state.ckp").exists():
        raise InvalidArgumentError(f"{folder} holds a model's plan or a run. Choose another folder.")
    files = {"plan.pb": client_part(plan), "server_plan.pb": plan}
    publishing.publish_files(folder, [(name, x.SerializeToString(deterministic=True)) for name, x in files.items()])
    return BuiltQuery(folder / "plan.pb", folder / "server_plan.pb", tried)

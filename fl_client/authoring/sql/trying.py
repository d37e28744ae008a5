"""Runs a new query on one file, to show what that device would send."""

import os
from typing import Any

from fl_client import runner
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.plan import groups
from fl_client.plan.loading import client_part
from fl_client.proto import plan_pb2
from fl_client.result import Outcome
from fl_client.stores.file_store import FileStore
from fl_client.stores.formats import SQLITE, sqlite
from fl_client.stores.locations import files_at, split_source


def try_query(plan: plan_pb2.Plan, source: PathLike, table: str) -> list[dict[str, Any]]:
    """`plan` has no secure aggregation. The file is the author's own, so all of it is exposed unless it says less."""
    location, options = split_source(os.fspath(source))
    (path, kind), *_ = files_at(location)
    exposed = [table]
    if kind is SQLITE:
        with sqlite.connected(sqlite.read_only_uri(path), path, Limits()) as database:
            exposed = list(sqlite.table_kinds(database)) or exposed
    store = FileStore(source, expose=() if "expose" in options else exposed)
    result = runner.run_plan(client_part(plan).SerializeToString(), examples=store)
    if result.outcome is not Outcome.SUCCESS:
        raise ExampleIteratorError(result.message)
    try:
        found = groups.Grouping(plan.groups).read(result.update)
    except groups.UnfitGroupsError as error:
        raise ExampleIteratorError(f"The server would refuse the answer of {location}: {error}.") from None
    names = [each.name for each in plan.groups.keys] + [each.name for each in plan.groups.sums]
    rows = ([*map(groups.shown, key), *found[key]] for key in sorted(found, key=groups.in_order))
    return [dict(zip(names, row, strict=True)) for row in rows]

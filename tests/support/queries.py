"""Example-query plans with SQL, and a database for them."""

import contextlib
import sqlite3

import fl_client
from fl_client.proto import plan_pb2
from fl_client.proto.criteria_pb2 import SelectionCriteria

COUNTS = "SELECT word, count(*) AS n FROM events GROUP BY word"
ROWS = "SELECT word, n FROM events"


def sql_selector(sql, **fields):
    criteria = SelectionCriteria(client_query={"raw_sql": sql}, **fields).SerializeToString()
    return plan_pb2.ExampleSelector(
        collection_uri="app:/events",
        criteria={"type_url": "type.googleapis.com/fedsql.SelectionCriteria", "value": criteria},
    )


def query_plan(*selectors):
    """It sends the column `n` of each selector's result."""
    plan = plan_pb2.ClientOnlyPlan()
    for number, selector in enumerate(selectors):
        vectors = {f"n{number}": plan_pb2.ExampleQuerySpec.OutputVectorSpec(vector_name="n", data_type="INT64")}
        plan.phase.example_query_spec.example_queries.add(example_selector=selector, output_vector_specs=vectors)
        plan.phase.federated_example_query.aggregations[f"n{number}"].tf_v1_checkpoint_aggregation.SetInParent()
    return plan.SerializeToString()


def fill(database):
    """30 events, of 3 words."""
    database.execute("CREATE TABLE events (word, n)")
    database.executemany("INSERT INTO events VALUES (?, ?)", [("abc"[n % 3], n) for n in range(30)])
    database.commit()


def events_source(folder):
    with contextlib.closing(sqlite3.connect(folder / "app.db")) as database:
        fill(database)
    return f"{folder / 'app.db'}?expose=events"


TOTALS = "SELECT k, count(*) AS n, sum(v) AS v FROM t GROUP BY k"


def database(path, rows, columns="k, v"):
    """Makes the table `t`, or adds to it. Returns the source that exposes it."""
    with contextlib.closing(sqlite3.connect(path)) as opened:
        opened.execute("PRAGMA synchronous = OFF")
        opened.execute(f"CREATE TABLE IF NOT EXISTS t ({columns})")
        opened.executemany("INSERT INTO t VALUES (?, ?)", rows)
        opened.commit()
    return f"{path}?expose=t"


def build(folder, sql=TOTALS, **options):
    return fl_client.build_query(sql, **{"group_by": "k", "sums": ["n", "v"], "output": folder / "query"} | options)


def ask(built, sources, **options):
    """The rounds of a simulation in which each source is a device."""
    defaults = {"state": None, "split": "files", "clients_per_round": len(sources), "rounds": 1, "workers": 1}
    return fl_client.simulate(built.server_plan, examples=sources, **defaults | options).rounds


def cells(answer):
    return [tuple(row.values()) for row in answer]

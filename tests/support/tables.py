"""The same columns in every format, and a way to see what a plan would get from them."""

import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from fl_client import ExampleSelector
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.extras import is_installed
from fl_client.datasets.features import FeatureSpec
from fl_client.proto.criteria_pb2 import SelectionCriteria
from fl_client.proto.example_pb2 import Example, Feature, Features
from fl_client.proto.plan_pb2 import ExampleQuerySpec
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories
from fl_client.stores.tables.examples import example
from plans.make_kinds import query_plan

COUNT_WORDS = "SELECT word, count(*) AS uses FROM words GROUP BY word"


def spec(name, dtype="float32", shape=(), default=None, layout=None):
    return FeatureSpec(
        name=name,
        dtype=np.dtype(object if dtype == "string" else dtype),
        shape=shape,
        layout=layout or ("variable" if -1 in shape else "fixed"),
        required=default is None and -1 not in shape,
        default=tuple(default or ()),
    )


def serialized(source, *features):
    (factory,) = as_factories(source, Needs(features=features or None))
    return list(factory.create_iterator(ExampleSelector()))


def values_of(feature):
    return list(getattr(feature, feature.WhichOneof("kind")).value)


def decoded(serialized_example):
    """Each feature's values, by TensorFlow's own protos wherever it is installed."""
    if is_installed("tensorflow"):
        features = tf.train.Example.FromString(serialized_example).features.feature
        return {name: values_of(feature) for name, feature in features.items()}
    parts = Example.FromString(serialized_example).features.serialized
    features = {name: Feature.FromString(part) for name, part in parts.items()}
    return {name: list(getattr(feature, feature.WhichOneof("kind")).values) for name, feature in features.items()}


def read(source, *features):
    return list(map(decoded, serialized(source, *features)))


def refusal(source, *features):
    with pytest.raises(ExampleIteratorError) as caught:
        read(source, *features)
    return str(caught.value)


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def spread(columns):
    flat = {}
    for name, column in columns.items():
        flat |= {name: column} if column.ndim == 1 else {f"{name}_{i}": part for i, part in enumerate(column.T)}
    return flat


def write_csv(path, columns, **dialect):
    rows = records(spread(columns))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def write_sqlite(path, columns, table="examples"):
    rows = records(spread(columns))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
        database.executemany(
            f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", [[*r.values()] for r in rows]
        )


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def words_database(folder):
    return database(
        folder / "my app #1 100%.db",
        """CREATE TABLE words (word TEXT, n INTEGER);
        INSERT INTO words VALUES ('tea', 3), ('tea', 1), ('milk', 2), ('water', 4);
        CREATE INDEX by_n ON words (n);
        CREATE TABLE "se""crets" (word TEXT, n INTEGER);
        INSERT INTO "se""crets" VALUES ('hunter2', 9);
        CREATE VIEW lengths AS SELECT 'secret' AS word, length(word) AS uses FROM "se""crets";""",
    )


def sql_plan(sql=None, *, vectors=None, more=b"", **criteria):
    """An example-query plan with FedSQL criteria. With `vectors={}` it is a direct query."""
    vectors = {"word": "STRING", "uses": "INT32"} if vectors is None else vectors
    specs = {
        name: ExampleQuerySpec.OutputVectorSpec(vector_name=name, data_type=kind) for name, kind in vectors.items()
    }
    if specs:
        plan = query_plan({"output_vector_specs": specs}, list(specs), "tf_v1_checkpoint_aggregation")
    else:
        plan = query_plan({"direct_output_tensor_name": "rows"}, ["rows"], "federated_compute_checkpoint_aggregation")
    if sql is not None:
        criteria["client_query"] = {"raw_sql": sql, **criteria.get("client_query", {})}
    packed = plan.phase.example_query_spec.example_queries[0].example_selector.criteria
    packed.type_url = "type.googleapis.com/fedsql.SelectionCriteria"
    packed.value = SelectionCriteria(**criteria).SerializeToString() + more
    return plan.SerializeToString()


def runner_data(**collections):
    """By way of a message with the same wire format: a map from string to a list of bytes."""
    lists = {f"app:/{name}": Feature.Strings(values=examples) for name, examples in collections.items()}
    entries = (Features(serialized={uri: items.SerializeToString()}) for uri, items in lists.items())
    return b"".join(entry.SerializeToString() for entry in entries)


def _examples(columns):
    return [example(**row) for row in records(columns)]


WRITERS = {
    "a.tfrecord": lambda path, columns: write_records(path, _examples(columns)),
    "a.tfrecord.gz": lambda path, columns: write_records(path, _examples(columns)),
    "a.csv": write_csv,
    "a.tsv": lambda path, columns: write_csv(path, columns, delimiter="\t"),
    "lists.csv": lambda path, columns: pd.DataFrame(records(columns)).to_csv(path),
    "a.csv.gz": lambda path, columns: pd.DataFrame(spread(columns)).to_csv(path, sep=";", decimal=","),
    "a.jsonl": lambda path, columns: path.write_text("".join(json.dumps(row) + "\n" for row in records(columns))),
    "a.json": lambda path, columns: path.write_text(json.dumps(records(columns), indent=1)),
    "wrapped.json": lambda path, columns: path.write_text(json.dumps({"version": 1, "data": records(columns)})),
    "columns.json": lambda path, columns: pd.DataFrame(records(columns)).to_json(path),
    "a.npz": lambda path, columns: np.savez(path, **columns),
    "fortran.npz": lambda path, c: np.savez_compressed(path, **{name: np.asfortranarray(x) for name, x in c.items()}),
    "a.parquet": lambda path, columns: pyarrow.parquet.write_table(pa.Table.from_pylist(records(columns)), path, 30),
    "spread.parquet": lambda path, columns: pd.DataFrame(spread(columns)).to_parquet(path),
    "a.db": write_sqlite,
}
OBJECTS = {
    "dict of arrays": lambda columns: columns,
    "dict of lists": lambda columns: {name: column.tolist() for name, column in columns.items()},
    "list of dicts": records,
    "generator of dicts": lambda columns: iter(records(columns)),
    "callable": lambda columns: lambda: iter(records(columns)),
    "pandas": lambda columns: pd.DataFrame(spread(columns), index=range(len(columns["y"]), 0, -1)),
    "pandas of lists": lambda columns: pd.DataFrame(records(columns)),
    "polars": pl.DataFrame,
    "arrow": lambda columns: pa.Table.from_pylist(records(columns)),
    "structured array": lambda columns: pd.DataFrame(spread(columns)).to_records(),
}


def source_of(kind, folder, columns):
    if kind in OBJECTS:
        return OBJECTS[kind](columns)
    WRITERS[kind](folder / kind, columns)
    return folder / kind

"""A policy's file, a plan's hash, and what `inspect` says of a plan."""

import gzip
import hashlib

import pytest

from fl_client import InvalidArgumentError, UploadPolicy, load_plan
from fl_client.authoring.custom_ops import external_dataset
from fl_client.server.server_plan import load_server_plan
from tests.support import wire
from tests.support.cli import in_process
from tests.support.paths import DIGITS, PLANS
from tests.support.plans import plan_of
from tests.support.queries import COUNTS, ROWS, query_plan, sql_selector

PLAN = (DIGITS / "plan.pb").read_bytes()
SHA256 = hashlib.sha256(PLAN).hexdigest()
INDEX = wire.encode({6: {2: 0}})


def read(tmp_path, text):
    (tmp_path / "policy.toml").write_text(text)
    return UploadPolicy.from_file(tmp_path / "policy.toml")


def test_a_file_as_notepad_saves_it(tmp_path):
    policy = read(tmp_path, f'\ufeffAllowed-Plans = ["{SHA256}"]\r\nmin_examples = 5\r\n')
    assert policy == UploadPolicy(allowed_plans=[SHA256], min_examples=5)


def test_an_empty_file_forbids_raw_queries(tmp_path):
    assert not read(tmp_path, "").allow_raw_queries


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("min_example = 5", "Did you mean 'min_examples'"),
        ("[rules]\nmin_examples = 5", "no key 'rules'"),
        ('allow_raw_queries = "false"', "allow_raw_queries must be true or false"),
        ("min_examples = true", "min_examples must be a whole number"),
        ("max_upload_bytes = -1", "max_upload_bytes must be a whole number from 0"),
        (f'allowed_plans = "{SHA256}"', "must be a list of SHA-256s"),
        (f'allowed_plans = ["{SHA256[:12]}"]', "64 hex digits"),
        ("min_cohort = 5", "Set require_secure_aggregation too"),
        ("approve = true", "given in Python"),
        ("min_examples: 5", "not a TOML file"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(InvalidArgumentError, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "delivered",
    [
        PLAN,
        gzip.compress(PLAN + INDEX),
        PLAN + wire.encode({6: {2: 300}}),
        (DIGITS / "server_plan.pb").read_bytes(),
        load_server_plan(DIGITS / "server_plan.pb").client_bytes + INDEX,
    ],
    ids=["as built", "gzipped", "with an index", "the server's", "as served"],
)
def test_the_hash_is_that_of_plan_pb(delivered):
    assert load_plan(delivered).sha256 == SHA256


@pytest.mark.parametrize("added", [{5: b"another graph"}, {2: {4: {4: "a target"}}}, {4: {2: b"config"}}, {99: 1}])
@pytest.mark.parametrize("parts", [(b"", b""), (INDEX, b""), (b"", INDEX)], ids=["alone", "after", "before"])
def test_anything_else_that_is_appended_changes_the_hash(added, parts):
    assert load_plan(PLAN + wire.encode(added).join(parts)).sha256 != SHA256


def inspected(capsys, tmp_path, plan, *flags):
    (tmp_path / "plan.pb").write_bytes(plan)
    return in_process(capsys, "inspect", tmp_path / "plan.pb", *flags)


def test_inspect_prints_the_hash(capsys):
    assert f"sha256       {SHA256}" in in_process(capsys, "inspect", DIGITS / "server_plan.pb").out


def test_inspect_prints_the_sql_as_text(capsys, tmp_path):
    printed = inspected(capsys, tmp_path, query_plan(sql_selector(f"{ROWS}\n--\x1b[2J"))).out
    assert f"sql\n  {ROWS}\n  --\\x1b[2J\n" in printed
    assert "raw rows, in the clear" in printed


@plan_of
def graph_with_sql(feeds):
    examples = external_dataset(feeds.token, sql_selector(COUNTS).SerializeToString())
    return {"rows": examples.reduce(0, lambda count, _: count + 1)}


def test_inspect_finds_sql_in_a_graph(capsys, tmp_path):
    assert inspected(capsys, tmp_path, graph_with_sql(), "--json").json["sql"] == [COUNTS]


@pytest.mark.parametrize(
    ("sample", "ways"),
    [("secure-aggregation", {"histogram:0": "secure_aggregation", "words": "clear"}), ("local-compute", {})],
)
def test_inspect_says_how_each_tensor_would_leave(capsys, sample, ways):
    report = in_process(capsys, "inspect", PLANS / sample / "plan.pb", "--json").json
    assert {tensor["name"]: tensor["how"] for tensor in report["sends"]} == ways

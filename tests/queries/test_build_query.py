"""What build-query takes, refuses and shows."""

import pytest

import fl_client
from fl_client.proto import plan_pb2
from tests.support.cli import in_process
from tests.support.queries import TOTALS, ask, build, database

BOUNDS = {"n": 1, "v": 1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sql": "SELECT k, count(* FROM t"}, 'near "FROM": syntax error'),
        ({"sql": "DELETE FROM t"}, "one SELECT"),
        ({"sql": "WITH a AS (SELECT 1) DELETE FROM t"}, "syntax error"),
        ({"sql": f"{TOTALS}; {TOTALS}"}, "one SELECT"),
        ({"sql": "SELECT k, 1 AS n, sum(v) FROM t"}, "does not return a column 'v'. Its named columns are: k, n"),
        ({"sql": "SELECT k, 1 AS n, 2 * v FROM t"}, "does not return a column 'v'"),
        ({"sql": "SELECT k, 1 AS n, v, t.v FROM t"}, "two columns named 'v'"),
        ({"sql": f"{TOTALS} COLLATE NOCASE"}, "result column"),
        ({"sql": f"{TOTALS} HAVING n > ?"}, "parameter"),
        ({"sql": f"{TOTALS} HAVING n > :since", "period": 5}, "both times"),
        ({"sums": []}, "`sums=NAME`"),
        ({"sums": ["n", "k"]}, "another column named 'k'"),
        ({"sums": "n:money"}, "the types are"),
        ({"max_values": {"x": 1}}, "not in `sums=`"),
        ({"max_values": {"n": 0}}, "`max_values=` must be"),
        ({"delta": 1e-5}, "needs `epsilon=`"),
        ({"epsilon": 0}, "`epsilon=` must be"),
        ({"epsilon": 1, "max_groups": 1}, "`max_values={'n': NUMBER, 'v': NUMBER}`"),
        ({"epsilon": 1, "max_values": BOUNDS}, "`max_groups=N`"),
        ({"secure_aggregation": True, "max_values": BOUNDS}, "`keys=FILE`"),
        ({"keys": []}, "from 1 to"),
        ({"keys": "absent.csv"}, "no such file"),
        ({"period": "often"}, "`period=` must be"),
    ],
)
def test_a_mistake_is_named_at_once(tmp_path, options, cause):
    with pytest.raises(fl_client.InvalidArgumentError) as raised:
        build(tmp_path, **options)
    assert cause in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_what_does_not_add_up_gets_a_warning(tmp_path, caplog):
    build(tmp_path, TOTALS.replace("sum(", "avg("))
    assert "AVG applies to each device's own rows" in caplog.text


def test_try_shows_what_one_device_would_send(tmp_path, capsys):
    database(tmp_path / "a.db", [("a", 7), ("a", 8), (None, None)])
    flags = [
        "--group-by",
        "k",
        "--sums",
        "n",
        "--sums",
        "v",
        "--max-values",
        "v=10",
        "--try-on",
        tmp_path / "a.db",
        "--json",
    ]
    tried = in_process(capsys, "build-query", TOTALS, *flags).json["tried"]
    assert tried == [{"k": None, "n": 1, "v": None}, {"k": "a", "n": 2, "v": 10}]
    failed = in_process(capsys, "build-query", "SELECT * FROM t", *flags, "--output", tmp_path / "query")
    assert "no such column: q.n" in failed.err
    assert not (tmp_path / "query").exists()


def test_a_plain_querys_plan_has_only_fcps_fields(tmp_path, capsys):
    built = build(tmp_path, "SELECT k, 1 AS n, v FROM t", min_devices=5)
    assert not plan_pb2.ClientOnlyPlan.FromString(built.plan.read_bytes()).phase.example_query_spec.HasField("groups")
    client, server = (in_process(capsys, "inspect", path, "--json").json for path in (built.plan, built.server_plan))
    assert client["sha256"] == server["sha256"]
    assert client["raw_rows"] is None
    assert "grouped rows, in the clear" in in_process(capsys, "inspect", built.plan).out


def test_inspect_shows_a_secure_querys_rules(tmp_path, capsys):
    built = build(tmp_path, keys=["a", "b"], max_values=BOUNDS, secure_aggregation=True, period="1h")
    report = in_process(capsys, "inspect", built.plan, "--json").json
    assert report["grouped"] == {"max_groups": None, "max_values": BOUNDS, "known_keys": 2, "period_seconds": 3600}
    assert {each["how"] for each in report["sends"]} == {"secure_aggregation"}


@pytest.mark.parametrize(
    "options", [{"max_participations": 2}, {"max_epsilon": 1}, {"eval_plan": b"", "eval_examples": []}]
)
def test_options_that_a_query_cannot_honour(tmp_path, options):
    with pytest.raises(fl_client.InvalidArgumentError, match=next(iter(options))):
        ask(build(tmp_path), [database(tmp_path / "a.db", [])], **options)

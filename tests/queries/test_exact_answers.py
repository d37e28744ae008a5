"""Without noise, a fleet's answer is SQLite's on the pooled rows."""

import contextlib
import csv
import json
import random
import sqlite3

import pytest

import fl_client
from fl_client.proto import plan_pb2
from tests.support.cli import finish, in_process, start_command
from tests.support.paths import DIGITS
from tests.support.queries import TOTALS, ask, build, cells, database

TEXTS = [None, "", " ", "a", "A", "a ", "A  ", "é", "É", "7", "NULL", "b"]
FOLDS = {"BINARY": lambda key: key, "NOCASE": lambda key: key.encode().lower().decode(), "RTRIM": str.rstrip}


def pooled(devices, columns, sql=TOTALS):
    with contextlib.closing(sqlite3.connect(":memory:")) as pool:
        pool.execute(f"CREATE TABLE t ({columns})")
        pool.executemany("INSERT INTO t VALUES (?, ?)", [row for rows in devices for row in rows])
        return pool.execute(sql).fetchall()


def sources(folder, devices, columns="k, v"):
    return [database(folder / f"{at}.db", rows, columns) for at, rows in enumerate(devices)]


@pytest.mark.parametrize("seed", range(24))
def test_the_answer_is_sqlites(tmp_path, seed):
    draw = random.Random(seed)
    collation, is_integer = list(FOLDS)[seed % 3], seed % 4 == 3
    keys = [None, 0, -1, 2**63 - 1, 2**53, 2**53 + 1] if is_integer else TEXTS
    values = [None, None, 0, -3, 0.25, 1.5, 9] if seed % 2 else [None, None, 1, 2**56 + 1, -(2**55) - 1]
    devices = [[(draw.choice(keys), draw.choice(values)) for _ in range(size)] for size in (0, 1, 4, 12, 9)]
    columns = f"k COLLATE {collation}, v"
    built = build(tmp_path, group_by="k:integer" if is_integer else "k")
    (result,) = ask(built, sources(tmp_path, devices, columns))
    assert result.outcomes == {"SUCCESS": 5}
    expected = {FOLDS[collation](k) if isinstance(k, str) else k: (n, v) for k, n, v in pooled(devices, columns)}
    assert {row["k"]: (row["n"], row["v"]) for row in result.answer} == expected
    assert len(result.answer) == len(expected)


def test_a_total_may_pass_64_bits(tmp_path):
    (result,) = ask(build(tmp_path), sources(tmp_path, [[("a", 2**63 - 1)]] * 3), output=tmp_path / "answer")
    assert cells(result.answer) == [("a", 3, 3 * (2**63 - 1), 3)]
    assert "27,670,116,110,564,327,421" in (tmp_path / "answer" / "report.html").read_text()


def test_rounds_of_version_2_resume(tmp_path):
    def simulate(rounds):
        options = {"state": DIGITS / "server_state.ckp", "examples": [{"x": [0.5] * 64, "y": 1}], "output": tmp_path}
        return fl_client.simulate(DIGITS / "server_plan.pb", clients=1, clients_per_round=1, rounds=rounds, **options)

    (first,) = simulate(1).rounds
    stored = json.loads((tmp_path / "rounds.json").read_text())
    del stored["rounds"][0]["answer"]
    (tmp_path / "rounds.json").write_text(json.dumps(stored | {"version": 2}))
    assert simulate(2).rounds[0] == first
    assert json.loads((tmp_path / "rounds.json").read_text())["version"] == 3


def test_a_devices_own_overflow_is_an_error(tmp_path):
    with pytest.raises(fl_client.FlClientError, match="SQLite failed on a value"):
        ask(build(tmp_path), sources(tmp_path, [[("a", 2**63 - 1)] * 2]))


def test_numbers_as_text_keys(tmp_path):
    (result,) = ask(build(tmp_path), sources(tmp_path, [[(1, 1), (2.5, 1)], [(1.0, 1), (b"\xff", 1)]]))
    assert cells(result.answer) == [("1", 2, 2, 2), ("2.5", 1, 1, 1), ("\\xff", 1, 1, 1)]


def test_a_collation_in_the_query_and_two_keys(tmp_path):
    sql = "WITH r AS (SELECT * FROM t) SELECT k COLLATE NOCASE AS k, v % 2 odd, 1 AS n FROM r; -- rows"
    built = build(tmp_path, sql, group_by=["k", "odd:integer"], sums="n:integer")
    (result,) = ask(built, sources(tmp_path, [[("A", 1), ("a", 3), ("a", 2)], [("a", 5)]]))
    assert cells(result.answer) == [("a", 0, 1, 1), ("a", 1, 3, 2)]


def test_a_query_without_keys(tmp_path):
    built = build(tmp_path, "SELECT sum(v) AS v FROM t", group_by=[], sums="v:real")
    assert cells(ask(built, sources(tmp_path, [[("a", 1.5)], [], [("b", 2)]]))[0].answer) == [(3.5, 3)]


def test_small_groups_are_left_out_of_every_file(tmp_path):
    devices = sources(tmp_path, [[("common", 1)] + [("secret", 1)] * 5, [("common", 1)]])
    (result,) = ask(build(tmp_path, min_devices=2), devices, output=tmp_path / "answer")
    assert cells(result.answer) == [("common", 2, 2, 2)]
    assert not [path for path in (tmp_path / "answer").rglob("*.*") if b"secret" in path.read_bytes()]


@pytest.mark.parametrize("secure", [False, True])
def test_known_keys_give_a_row_each(tmp_path, secure):
    devices = [[("us", 2**40), ("Us", 1), ("xx", 1)], [("US", -5), ("de", None)], []]
    (tmp_path / "keys.csv").write_text("Countries\n\nname;K\nUSA;US\nGermany;DE\n\nFrance;FR\nUSA;US\n")
    options = {"keys": tmp_path / "keys.csv", "max_values": {"n": 9, "v": 1e14}, "secure_aggregation": secure}
    (result,) = ask(build(tmp_path, **options), sources(tmp_path, devices, "k COLLATE NOCASE, v"))
    assert cells(result.answer) == [("DE", 1, None, 1), ("FR", 0, 0, 0), ("US", 3, 2**40 - 4, 2)]


def test_a_device_answers_once_also_after_a_resume(tmp_path):
    built, devices = build(tmp_path), sources(tmp_path, [[("a", 1)], [("a", 10)], [("a", 100)]])
    for rounds in (1, 3):
        results = ask(built, devices, clients_per_round=2, rounds=rounds, output=tmp_path / "answer")
    assert [each.outcomes["SUCCESS"] for each in results] == [2, 1, 0]
    with (tmp_path / "answer" / "results.csv").open(encoding="utf-8-sig") as file:
        assert sum(int(row["v"]) for row in csv.DictReader(file)) == 111


def test_a_simulated_device_counts_no_row_twice(tmp_path):
    built = build(tmp_path, TOTALS.replace("GROUP", "WHERE v >= :since AND v < :until GROUP"), period="1d")
    assert [cells(each.answer) for each in ask(built, sources(tmp_path, [[("a", 5)]]), rounds=2)] == [
        [("a", 1, 5, 1)],
        [],
    ]


FILES = {
    "a.csv": ["k,v\nNA,1.5\n007,2\nNA,\n", "k,v\n", "k,v\nNA,9007199254740993\nx,1\n"],
    "b.csv": ["Title\n\nK;V\r\nNA;1,5\r\n\r\n007;2\r\nNA;\r\n", "K;V\n", "K;V\nNA;9007199254740993\nx;1\n"],
    "c.jsonl": [
        '{"k": "NA", "v": 1.5}\n{"v": 2, "k": "007"}\n{"k": "NA"}\n',
        "",
        '{"k": "NA", "v": 9007199254740993}\n{"k": "x", "v": 1}\n',
    ],
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_a_table(tmp_path, name):
    for at, text in enumerate(FILES[name]):
        (tmp_path / f"{at}{name}").write_text(text)
    (result,) = ask(build(tmp_path), [f"{tmp_path}/{at}{name}?expose=t" for at in range(3)])
    assert cells(result.answer) == [("007", 1, 2, 1), ("NA", 3, 9007199254740993 + 1.5, 2), ("x", 1, 1, 1)]


@pytest.mark.parametrize(
    ("name", "text", "options", "cause"),
    [
        ("a.csv", "k,v\nsecret,1\n", "", "expose=TABLE"),
        ("a.csv", "k,v\nsecret,1\n", "?expose=other", "no such table"),
        ("a.csv", "k,v\na,1\nb,2\nc,secret\n", "?expose=t", "row 4, column 2"),
        ("a.csv", "k,v,V\nsecret,1,2\n", "?expose=t", "two columns of one name"),
        ("a.jsonl", json.dumps({"k": "secret", "v": 2**64}), "?expose=t", "over 64 bits"),
    ],
)
def test_a_bad_file_is_named_and_not_quoted(tmp_path, name, text, options, cause):
    (tmp_path / name).write_text(text)
    result = fl_client.run_plan(build(tmp_path).plan, examples=f"{tmp_path / name}{options}")
    assert cause in result.message
    assert "secret" not in result.message


def test_devices_text_stays_text(tmp_path, capsys):
    keys = ["=1+1", "@x", "\t=a", "007", "TRUE", "Mar 1", 'say "a",\n\x1b[2J', "", "NULL", None]
    arguments = ["--examples", database(tmp_path / "a.db", [(key, -1) for key in keys]), "--split", "files"]
    arguments += ["--clients-per-round", 1, "--rounds", 1, "--output", tmp_path / "answer"]
    printed = in_process(capsys, "simulate", build(tmp_path).server_plan, *arguments).out
    assert "\x1b" not in printed
    assert [line.split()[0] for line in printed.splitlines() if "NULL" in line] == ["NULL", "'NULL'"]
    with (tmp_path / "answer" / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["k"] for row in rows} == {f"'{key}" for key in keys[:6]} | set(keys[6:9])
    assert {row["v"] for row in rows} == {"-1"}


def test_a_terminal_that_lacks_a_keys_letters(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    flags = ["--group-by", "k", "--sums", "n", "--try-on", database(tmp_path / "a.db", [("é", 1)])]
    assert "\\xe9" in finish(start_command("build-query", TOTALS, *flags)).out


def test_another_builders_group_by_runs(tmp_path):
    built = build(tmp_path, sums="n:integer")
    plan = plan_pb2.Plan.FromString(built.server_plan.read_bytes())
    plan.ClearField("groups")
    (config,) = plan.phase[0].server_phase_v2.aggregations
    del config.intrinsic_args[1:], config.output_tensors[1:], config.inner_aggregations[1:]
    config.inner_aggregations[0].output_tensors[0].name = "total"
    built.server_plan.write_bytes(plan.SerializeToString())
    devices = sources(tmp_path, [[("a", 1)]] * 2)
    assert ask(built, devices)[0].answer == [{"k": "a", "total": 2, "devices": 2}]
    config.inner_aggregations[0].intrinsic_uri = "GoogleSQL:max"
    built.server_plan.write_bytes(plan.SerializeToString())
    with pytest.raises(fl_client.InvalidArgumentError, match="GoogleSQL:max"):
        ask(built, devices)

"""`fl-client predict`, and what `inspect` says about predicting."""

import csv
import io
import json
import sqlite3

import numpy as np
import pytest

from fl_client import read_checkpoint, write_checkpoint
from tests.support.cli import in_process
from tests.support.digits import CHECKPOINT, IMAGES, PLAN, logits, with_model
from tests.support.paths import DIGITS, TESTDATA

NAMES = ["=1+1", "007", 'a "b",\nc', "später", *"efghij"]


@pytest.fixture
def table(tmp_path):
    rows = [["id", *(f"x_{at}" for at in range(64))], *([f"n{at}", *row] for at, row in enumerate(IMAGES.tolist()))]
    (tmp_path / "in.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return tmp_path / "in.csv"


def test_csv_on_stdout_has_each_class_and_its_scores(table, capsys):
    header, *rows = csv.reader(io.StringIO(in_process(capsys, "predict", PLAN, "--examples", table).out))
    assert header == ["class", *(f"output_{at}" for at in range(10))]
    assert [int(row[0]) for row in rows] == logits(IMAGES).argmax(1).tolist()
    np.testing.assert_allclose(np.array(rows, float)[:, 1:], logits(IMAGES), atol=1e-5)


def test_json_lines_from_a_database_and_a_folder_keep_their_ids(tmp_path, capsys):
    database = sqlite3.connect(tmp_path / "app.db")
    with database:
        database.execute("CREATE TABLE notes (id, x)")
        database.executemany("INSERT INTO notes VALUES (?, ?)", enumerate(map(json.dumps, IMAGES.tolist())))
    database.close()
    flags = ["--examples", tmp_path / "app.db", "--keep-column", "id", "--output", tmp_path / "out.jsonl", "--json"]
    assert in_process(capsys, "predict", DIGITS, *flags).json["example_count"] == len(IMAGES)
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [row["id"] for row in rows] == list(map(str, range(len(IMAGES))))
    np.testing.assert_allclose([row["output"] for row in rows], logits(IMAGES), atol=1e-5)


def test_an_id_in_csv_is_guarded_only_where_a_spreadsheet_would_change_it(table, capsys):
    table.write_text(table.read_text().replace("n0,", "12,", 1).replace("n1,", "012,", 1).replace("n2,", "@A1,", 1))
    output = in_process(capsys, "predict", PLAN, "--examples", table, "--keep-column", "id")
    assert [row[0] for row in csv.reader(io.StringIO(output.out))][:5] == ["id", "12", "'012", "'@A1", "n3"]


def test_class_names_stay_text_in_a_spreadsheet(table, tmp_path, capsys):
    (plan := tmp_path / "plan.pb").write_bytes(with_model(lambda x: x.inference.outputs[0].classes.names.extend(NAMES)))
    weights, found = read_checkpoint(CHECKPOINT), []
    for number in range(4):
        write_checkpoint(tmp_path / "checkpoint.ckp", weights | {"model/3": 99 * np.eye(10, dtype="f")[number]})
        assert in_process(capsys, "predict", plan, "--examples", table, "--output", tmp_path / "out.csv").code == 0
        with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            header, first, *_ = csv.reader(file)
        found.append(first[0])
    assert found == ["'=1+1", "'007", NAMES[2], "später"]
    assert header[1:] == [f"output_{name}" for name in NAMES]


def test_nan_is_no_class_and_is_valid_json(table, tmp_path, capsys):
    write_checkpoint(tmp_path / "nan.ckp", read_checkpoint(CHECKPOINT) | {"model/3": np.full(10, np.nan, "f")})
    output = in_process(capsys, "predict", PLAN, "--checkpoint", tmp_path / "nan.ckp", "--examples", table, "--json")
    assert json.loads(output.out.splitlines()[0]) == {"class": None, "output": ["nan"] * 10}


def test_a_failure_halfway_leaves_the_old_output(table, tmp_path, capsys):
    table.write_text(table.read_text() + "n," + "secret," * 63 + "1\n")
    (tmp_path / "out.csv").write_text("old")
    output = in_process(capsys, "predict", PLAN, "--examples", table, "--output", tmp_path / "out.csv")
    assert (output.code, (tmp_path / "out.csv").read_text()) == (4, "old")
    assert "secret" not in output.err


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--output", "in.csv"], 3, "is one of the inputs"),
        (["--output", "out.xlsx"], 3, "Cannot tell the format"),
        (["--output", "nowhere/out.csv"], 3, "no folder"),
        (["--json", "--format", "csv"], 3, "cannot both have stdout"),
        (["--checkpoint", "in.csv"], 3, "not a TF v1 or FCv1 checkpoint"),
        (["--keep-column", "class"], 3, "Two columns"),
        (["--keep-column", "name"], 4, "no column for 'name'"),
        (["--keep-column", "x"], 4, "one value"),
        (["--examples", "app:/train=absent.csv"], 4, "no such file"),
    ],
)
def test_mistakes_are_explained(table, monkeypatch, capsys, flags, code, message):
    monkeypatch.chdir(table.parent)
    output = in_process(capsys, "predict", PLAN, "--examples", table, *flags)
    assert output.code == code
    assert message in output.err


def test_inspect_says_whether_a_plan_can_predict(capsys):
    report = in_process(capsys, "inspect", PLAN, "--json").json
    assert (report["can_predict"], [each["name"] for each in report["predicts_from"]]) == (True, ["x"])
    assert report["predicts"] == [{"name": "output", "dtype": "float32", "shape": [10], "classes": []}]
    older = in_process(capsys, "inspect", TESTDATA / "simulation-v1/plan/server_plan.pb").out
    assert "can predict  no. The plan does not describe its model" in older

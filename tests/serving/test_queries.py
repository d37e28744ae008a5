"""Queries between our server and our check-in."""

import contextlib
import json
import time

import fl_client
from tests.support.queries import TOTALS, build, cells, database
from tests.support.waiting import wait_until


def start(stack, server, folder, source, **rules):
    client = fl_client.CheckInClient(server.url, state_dir=folder, policy=fl_client.UploadPolicy(**rules))
    return stack.enter_context(client).start("app/pop", examples=source, if_early="go")


def check_in(server, folder, source, **rules):
    with contextlib.ExitStack() as stack:
        return start(stack, server, folder, source, **rules).result(30).outcome.name


def test_a_device_answers_once(serve, tmp_path):
    server = serve(server_plan=build(tmp_path).server_plan)
    source = database(tmp_path / "a.db", [("a", 1), (None, 2)])
    assert [check_in(server, tmp_path / name, source) for name in "aab"] == ["SUCCESS", "REJECTED", "SUCCESS"]
    assert cells(server.round(1).answer) == [(None, 2, 4, 2), ("a", 2, 2, 2)]
    assert check_in(server, tmp_path / "a", source) == "REJECTED"
    assert (tmp_path / "run" / "results.csv").read_text().splitlines()[1:] == ["1,,2,4,2", '1,"a",2,2,2']


def test_known_keys_go_through_secure_aggregation(serve, tmp_path):
    built = build(tmp_path, keys=["a", "b"], max_values={"n": 5, "v": 5}, secure_aggregation=True)
    server = serve(server_plan=built.server_plan, clients_per_round=3)
    source = database(tmp_path / "a.db", [("a", -1.25), ("c", 2)])
    with contextlib.ExitStack() as stack:
        pending = [start(stack, server, tmp_path / name, source, require_secure_aggregation=True) for name in "abc"]
        assert [each.result(30).outcome.name for each in pending] == ["SUCCESS"] * 3
    assert cells(server.round(1).answer) == [("a", 3, -3.75, 3), ("b", 0, 0, 0)]


def test_each_period_gets_the_rows_since_the_last(serve, tmp_path, monkeypatch):
    sql = TOTALS.replace("GROUP", "WHERE v >= :since AND v < :until GROUP")
    server = serve(server_plan=build(tmp_path, sql, period="1d").server_plan, clients_per_round=1)
    real_time, noon, seen = time.time, int(time.time()) // 86400 * 86400 + 43200, []
    offset = noon - real_time()
    monkeypatch.setattr("time.time", lambda: real_time() + offset)
    source = database(tmp_path / "a.db", [("old", noon - 10), ("new", noon + 1000)])

    class Watching(fl_client.FileStore):
        def create_iterator(self, selector):
            seen.append(fl_client.selector_context())
            return super().create_iterator(selector)

    # From the last release, whose record has no answers.
    (tmp_path / "a" / "consent").mkdir(parents=True)
    record = tmp_path / "a" / "consent" / "contributions.json"
    record.write_text('{"version": 1, "times": [], "rounds": {"other": [7]}}')
    assert check_in(server, tmp_path / "a", Watching(source)) == "SUCCESS"
    wait_until(lambda: server.rounds)
    assert check_in(server, tmp_path / "a", Watching(source)) == "REJECTED"
    offset += 86400
    assert check_in(server, tmp_path / "a", Watching(source)) == "SUCCESS"
    assert [[row["k"] for row in server.round(number).answer] for number in (1, 2)] == [["old"], ["new"]]
    assert [each.since for each in seen] == [0, seen[0].until]
    assert json.loads(record.read_text())["rounds"]["other"] == [7]

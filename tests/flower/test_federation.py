"""The example app on a real SuperLink and two real SuperNodes."""

import contextlib
import json

from fl_client.opstats.store import OpStatsStore
from tests.support.federation import Federation
from tests.support.waiting import wait_until


def test_training_survives_the_loss_of_a_node(tmp_path):
    def rounds():
        journal = tmp_path / "training" / "rounds.json"
        return json.loads(journal.read_text())["rounds"] if journal.exists() else []

    with contextlib.closing(Federation(tmp_path)) as federation:
        federation.start("link")
        wait_until(lambda: federation.listening("link"), 120)
        federation.start("node-1")
        federation.start("node-2")
        run = federation.start("run", "--run-config", "round-timeout=40")
        wait_until(lambda: rounds() or run.poll() is not None, 300)
        assert [federation.listening(name) for name in ("link", "node-1", "node-2")] == [{"127.0.0.1"}] * 3
        wait_until(lambda: len(rounds()) >= 2 or run.poll() is not None, 300)
        federation.kill("node-2")
        assert run.wait(300) == 0
        assert "round 3: " in federation.log("run"), federation.log("run")
    assert [each["outcomes"] for each in rounds()] == [{"SUCCESS": 2}, {"SUCCESS": 2}, {"SUCCESS": 1, "DROPPED": 1}]
    first, second, third = (next(x for name, x in each["metrics"].items() if "loss" in name) for each in rounds())
    assert first > second > third
    assert [(run.labels.task, run.labels.round) for run in OpStatsStore(tmp_path / "node-1").read().runs] == [
        ("digits", str(number)) for number in (1, 2, 3)
    ]
    assert (tmp_path / "training" / "checkpoint.ckp").exists()

"""A Flower node's policy, and the server's limits on its participation."""

import pytest
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fl_client import read_checkpoint
from fl_client.flower import client_app, messages
from fl_client.opstats.store import OpStatsStore
from fl_client.proto.checkin_pb2 import ParticipationPolicy
from tests.support import queries
from tests.support.paths import PLANS


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Gives a node one of the sample plans, and returns its reply."""
    for name in ("_run_id", "_node_id", "_task_id"):  # as Flower's runtime does
        monkeypatch.setattr(TaskIdentity, name, 1)

    def send(sample="constant-inputs", *, policy=None, has_state=True, **fields):
        node = {"examples": str(PLANS / sample / "examples.tfrecord")}
        if has_state:
            node["state-dir"] = str(tmp_path)
        if policy is not None:
            (tmp_path / "policy.toml").write_text(policy)
            node["policy"] = str(tmp_path / "policy.toml")
        content = messages.content(plan=(PLANS / sample / "plan.pb").read_bytes(), checkpoint=b"", task="t", **fields)
        return client_app(Message(content, 10, "train"), Context(1, 2, node, RecordDict(), {}))

    return send


def outcome(reply):
    return reply.error.reason if reply.has_error() else "SUCCESS"


def in_round(number):
    return ParticipationPolicy(run_id="run", round=number, min_separation=1, max_participations=2).SerializeToString()


@pytest.mark.parametrize(
    ("sample", "policy", "rule"),
    [
        ("direct-query", "", "allow_raw_queries"),
        ("constant-inputs", "allowed_plans = []", "allowed_plans"),
        ("constant-inputs", "require_secure_aggregation = true", "require_secure_aggregation"),
        ("constant-inputs", "min_examples = 1000", "min_examples"),
        ("constant-inputs", "max_upload_bytes = 20", "max_upload_bytes"),
    ],
)
def test_the_node_names_the_rule_and_the_server_learns_the_outcome(ask, tmp_path, caplog, sample, policy, rule):
    assert outcome(ask(sample, policy=policy)) == "DECLINED"
    assert rule in caplog.text
    assert [(run.outcome, run.sent) for run in OpStatsStore(tmp_path).read().runs] == [("DECLINED", None)]


def test_a_bad_policy_sends_nothing(ask):
    assert outcome(ask(policy="min_example = 1")) == "INVALID_ARGUMENT"


def test_without_a_policy_raw_rows_go_with_a_warning(ask, tmp_path, caplog):
    reply = ask("direct-query")
    assert "`policy=FILE`" in caplog.text
    assert OpStatsStore(tmp_path).read().runs[0].sent.clear_bytes == len(messages.field(reply, "update", bytes))


def test_the_daily_count(ask):
    assert [outcome(ask(policy="max_contributions_per_day = 1")) for _ in range(2)] == ["SUCCESS", "DECLINED"]


def test_the_limits_on_participation(ask):
    assert [number for number in range(1, 7) if ask(participation=in_round(number)).has_content()] == [1, 3]


def test_the_node_confirms_the_limits(ask):
    assert messages.field(ask(participation=in_round(1)), "participation_enforced", str) == "yes"


@pytest.mark.parametrize("limit", [{"participation": in_round(1)}, {"policy": "max_contributions_per_day = 9"}])
def test_a_limit_needs_a_state_directory(ask, caplog, limit):
    assert outcome(ask(has_state=False, **limit)) == "DECLINED"
    assert "without a state directory" in caplog.text


def test_a_node_answers_a_query_once_in_each_period_with_its_new_rows(ask, tmp_path, monkeypatch):
    sql = "SELECT k, count(*) AS n FROM t WHERE v >= :since AND v < :until GROUP BY k"
    plan = queries.build(tmp_path, sql, sums="n", period=100).plan.read_bytes()
    node = {
        "examples": queries.database(tmp_path / "a.db", [("a", 5), ("a", 6), ("a", 1050)]),
        "state-dir": str(tmp_path),
    }

    def count(number, now):
        monkeypatch.setattr("time.time", lambda: float(now))
        limits = ParticipationPolicy(run_id="run", round=number, period_seconds=100).SerializeToString()
        content = messages.content(plan=plan, checkpoint=b"", task="t", participation=limits)
        reply = client_app(Message(content, 10, "train"), Context(1, 2, node, RecordDict(), {}))
        return outcome(reply) if reply.has_error() else read_checkpoint(messages.field(reply, "update", bytes))["n"][0]

    assert [count(1, 1000), count(2, 1099), count(3, 1100)] == [2, "DECLINED", 1]

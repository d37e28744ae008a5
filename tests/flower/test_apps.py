"""Both apps in one process, with Flower's own messages, for the cases that a real federation is too slow for."""

import json

import keras
import numpy as np
import pytest
from flwr.app import Context, Error, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

import fl_client
from fl_client.common import mapping
from fl_client.common.extras import install_command
from fl_client.flower import client_app, messages, server_app
from fl_client.opstats.store import OpStatsStore
from fl_client.proto import checkin_pb2
from fl_client.server.server_plan import load_server_plan
from tests.support import embedding, recipes
from tests.support.cli import finish, python
from tests.support.paths import DIGITS, PLANS

GOOD = {"examples": str(DIGITS / "examples.tfrecord")}


@pytest.fixture(autouse=True)
def _identity(monkeypatch):
    """Flower's runtime sets these before it lets an app make a message."""
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


class Grid:
    """A node is its configuration, or a function from a message to a reply."""

    def __init__(self, *nodes):
        self.nodes, self.replies, self.sent = dict(enumerate(nodes, 10)), {}, []

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, batch):
        for message in batch:
            self.sent.append((message.metadata.dst_node_id, message.metadata.message_type))
            message.metadata.__dict__["_message_id"] = name = str(len(self.sent))
            node = self.nodes[message.metadata.dst_node_id]
            self.replies[name] = (
                node(message) if callable(node) else client_app(message, Context(1, 2, node, RecordDict(), {}))
            )
            yield name

    def pull_messages(self, names):
        return [self.replies.pop(name) for name in names if self.replies[name]]


@pytest.fixture
def train(tmp_path):
    def run(grid, **config):
        config = {"plan": str(DIGITS / "server_plan.pb"), "output": str(tmp_path / "out"), "rounds": 1, **config}
        server_app(grid, Context(1, 1, {}, RecordDict(), config))
        return json.loads((tmp_path / "out" / "rounds.json").read_text())["rounds"]

    return run


def ask(node, plan, checkpoint=b""):
    grid = Grid(node)
    message = Message(messages.content(plan=plan, checkpoint=checkpoint, task="t"), 10, "train")
    return grid.pull_messages(list(grid.push_messages([message])))[0]


def test_a_resumed_run_gives_what_the_simulator_gives(train, tmp_path):
    train(Grid(GOOD))
    assert [each["round"] for each in train(Grid(GOOD), rounds=2)] == [1, 2]
    simulated = fl_client.simulate(
        DIGITS / "server_plan.pb",
        state=DIGITS / "server_state.ckp",
        examples=[GOOD["examples"]],
        split="files",
        clients_per_round=1,
        rounds=2,
        workers=1,
    )
    np.testing.assert_equal(fl_client.read_checkpoint(tmp_path / "out" / "server_state.ckp"), simulated.state)


def test_nodes_train_every_recipe_as_the_simulator_does(train, tmp_path):
    built, shares = recipes.build_with_every_recipe(tmp_path / "plan")
    train(Grid(*({"examples": str(share)} for share in shares)), plan=str(built.server_plan), rounds=recipes.ROUNDS)
    recipes.assert_is_the_simulators(fl_client.read_checkpoint(tmp_path / "out" / "server_state.ckp"), built, shares)


def test_a_round_goes_on_without_those_that_fail(train):
    grid = Grid(
        GOOD,
        {"examples": "absent.csv"},
        {},
        lambda message: Message(messages.content(update=b"junk"), reply_to=message),
        lambda message: Message(RecordDict(), reply_to=message),
        lambda message: Message(Error(2, "crash"), reply_to=message),
        lambda message: Message(Error(5, "gone"), reply_to=message),
        lambda message: None,
    )
    (result,) = train(grid, **{"round-timeout": 3})
    assert result["applied"]
    assert result["outcomes"] == {
        "SUCCESS": 1,
        "EXAMPLE_ITERATOR_ERROR": 1,
        "INVALID_ARGUMENT": 1,
        "BAD_UPDATE": 2,
        "NODE_ERROR": 1,
        "DROPPED": 2,
    }


def test_the_report_names_nodes_and_counts_traffic_across_a_resume(train, tmp_path):
    for rounds in (1, 2):
        train(
            Grid(GOOD, {"examples": "absent.csv"}, lambda message: Message(Error(5, "gone"), reply_to=message)),
            rounds=rounds,
        )
    page, stored = (tmp_path / "out/report.html").read_text(), json.loads((tmp_path / "out/nodes.json").read_text())
    assert "1 node failed its last run: node 11 (could not read the examples)." in page
    assert stored["nodes"]["12"]["cause"] == "Flower got no reply from the node."
    assert [(x["runs"], x["succeeded"], x["last_seen"] is None) for x in stored["nodes"].values()] == [
        (2, 2, False),
        (2, 0, False),
        (2, 0, True),
    ]
    plan, checkpoint = (
        load_server_plan(DIGITS / "server_plan.pb").client_bytes,
        (tmp_path / "out/checkpoint.ckp").read_bytes(),
    )
    update = messages.field(ask(GOOD, plan, checkpoint), "update", bytes)
    down, up = 3 * (len(plan) + len(checkpoint)), len(update)
    each = {"downloaded": pytest.approx(down, abs=100), "uploaded": pytest.approx(up, abs=10)}
    assert stored["rounds"] == {"1": each, "2": each}
    assert f"The nodes downloaded {2 * down / 1000:.0f} kB and uploaded {2 * up / 1000:.1f} kB." in page


@pytest.mark.parametrize("content", [None, "{", '{"version": 1, "nodes": {}, "rounds": {"1": {"uploaded": "x"}}}'])
def test_a_run_resumes_without_its_record_of_nodes(train, tmp_path, content):
    train(Grid(GOOD))
    (path := tmp_path / "out/nodes.json").unlink()
    if content:
        path.write_text(content)
    train(Grid(GOOD), rounds=2)
    assert "in the 1 of 2 rounds on record" in (tmp_path / "out/report.html").read_text()
    path.write_text('{"version": 2}')
    with pytest.raises(fl_client.InvalidArgumentError, match="newer fl-client"):
        train(Grid(GOOD), rounds=3)


def test_a_node_records_the_traffic_that_the_server_counts(train, tmp_path):
    train(Grid({**GOOD, "state-dir": str(tmp_path / "node")}))
    (run,) = OpStatsStore(tmp_path / "node").read().runs
    counted = json.loads((tmp_path / "out/nodes.json").read_text())["rounds"]["1"]
    assert counted == {"downloaded": run.network.bytes_downloaded, "uploaded": run.network.bytes_uploaded}


def test_too_few_results_change_nothing(train, tmp_path):
    (result,) = train(Grid(GOOD, {}), **{"min-results": 2})
    assert not result["applied"]
    assert (tmp_path / "out" / "server_state.ckp").read_bytes() == (DIGITS / "server_state.ckp").read_bytes()


def test_nodes_are_selected_by_tag(train, caplog):
    grid = Grid(*({**GOOD, "tags": tags} for tags in ["region:eu,tier:a", "region:us", "Region:EU", "", "eu"]))
    train(grid, tags="region:eu", rounds=2)
    assert sorted(node for node, kind in grid.sent if kind == "train") == [10, 10, 12, 12]
    assert sum(kind == "query" for _, kind in grid.sent) == 5
    assert "The tag 'eu'" in caplog.text


def test_each_round_draws_its_nodes(train):
    train(grid := Grid(*[GOOD] * 5), rounds=4, **{"clients-per-round": 2})
    assert (len(grid.sent), len(set(grid.sent)) > 2) == (8, True)


def test_an_error_carries_the_outcome_and_nothing_else(tmp_path, caplog):
    (tmp_path / "private.csv").write_text("diary\n1\n")
    plan = load_server_plan(DIGITS / "server_plan.pb").client_bytes
    error = ask({"examples": str(tmp_path / "private.csv")}, plan, (DIGITS / "checkpoint.ckp").read_bytes()).error
    assert (error.code, error.reason) == (100, "EXAMPLE_ITERATOR_ERROR")
    assert "private.csv" in caplog.text


@pytest.mark.parametrize(
    ("node", "plan", "reason"),
    [
        (GOOD, "secure-aggregation", "DECLINED"),
        (GOOD, "eligibility", "INVALID_ARGUMENT"),
        ({**GOOD, "limits": "plan_bytes=1k"}, "constant-inputs", "INVALID_ARGUMENT"),
        ({**GOOD, "timeout": 1e-9}, "constant-inputs", "INTERRUPTED"),
    ],
)
def test_what_a_node_refuses(node, plan, reason):
    assert ask(node, (PLANS / plan / "plan.pb").read_bytes()).error.reason == reason


def test_a_node_has_a_source_a_line():
    folder = PLANS / "constant-inputs"
    reply = ask(
        {"examples": f"app:/other=absent.csv\n{folder / 'examples.tfrecord'}", "partition-id": 3},
        (folder / "plan.pb").read_bytes(),
    )
    assert fl_client.read_checkpoint(messages.field(reply, "update", bytes))["matches"] > 0


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"plan": ""}, "Name a plan"),
        ({"plan": str(DIGITS / "plan.pb")}, "no server phase"),
        ({"rounds": "3"}, "rounds must be a whole number"),
        ({"client-per-round": 3}, "Did you mean 'clients-per-round'"),
        ({"tags": "eu"}, "The tag 'eu'"),
        ({"max-epsilon": 3}, "^max-epsilon needs a plan with noise"),
        ({"min-nodes": 2, "round-timeout": 0.1}, "Only 1 of 2 nodes came"),
    ],
)
def test_mistakes_in_the_run_config(train, config, words):
    with pytest.raises(fl_client.InvalidArgumentError, match=words):
        train(Grid(GOOD), **config)


def test_without_the_extra():
    output = finish(python("import sys; sys.modules['flwr'] = None; import fl_client.flower"))
    assert install_command("flower") in output.err


@pytest.mark.parametrize("held_out", [{}, {"eval-examples": GOOD["examples"]}], ids=["on the nodes", "on the server"])
def test_evaluation(train, tmp_path, held_out):
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)])
    options = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"], "kind": "eval"}
    plan = fl_client.build_plan(model, output=tmp_path / "eval", **options).server_plan
    first, second = train(Grid(GOOD), rounds=2, **{"eval-plan": str(plan), "eval-every": 2}, **held_out)
    assert first["evaluation"] == {}
    scored = fl_client.run_plan(plan, checkpoint=tmp_path / "out/checkpoint.ckp", examples=GOOD["examples"]).update
    assert second["evaluation"]["metrics/accuracy"] == pytest.approx(scored["metrics/accuracy"])


def build(folder, **options):
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(10)])
    built = fl_client.build_plan(model, loss="sparse_categorical_crossentropy", output=folder, **options)
    return str(built.server_plan)


def test_a_noisy_run_stops_at_its_budget(train, tmp_path):
    config = {"plan": build(tmp_path / "noisy", clip_norm=1, noise_multiplier=1), "rounds": 9, "max-epsilon": 8}
    assert [each["epsilon"] for each in train(Grid(GOOD), **config)] == pytest.approx([4.886554, 7.286081])
    assert "epsilon is 7.287" in (tmp_path / "out/report.html").read_text()
    assert len(train(Grid(), **config)) == 2  # it does not wait for nodes either


def test_nodes_keep_to_the_limits_across_a_resume(train, tmp_path):
    node, limits = {**GOOD, "state-dir": str(tmp_path / "node")}, {"max-participations": 2, "min-separation": 1}
    train(Grid(node), **limits)
    rounds = train(Grid(node), rounds=5, **limits)
    assert [each["outcomes"].get("DECLINED", 0) for each in rounds] == [0, 1, 0, 1, 1]


def test_an_update_is_refused_unless_its_node_confirms_the_limits(train):
    def old_node(message):
        policies.append(checkin_pb2.ParticipationPolicy.FromString(messages.field(message, "participation", bytes)))
        reply = ask(GOOD, *(messages.field(message, name, bytes) for name in ("plan", "checkpoint")))
        return Message(messages.content(update=messages.field(reply, "update", bytes)), reply_to=message)

    policies = []
    (result,) = train(Grid(old_node), **{"min-separation": 3})
    assert [(each.round, each.min_separation, each.max_participations) for each in policies] == [(1, 3, 0)]
    assert result["outcomes"] == {"SUCCESS": 0, "BAD_UPDATE": 1}


def test_an_evaluation_is_outside_the_limits(train, tmp_path):
    node = {**GOOD, "state-dir": str(tmp_path / "node")}
    plans = {"plan": build(tmp_path / "train"), "eval-plan": build(tmp_path / "eval", kind="eval")}
    rounds = train(Grid(node), rounds=2, **{"max-participations": 1, **plans})
    assert [(each["applied"], bool(each["evaluation"])) for each in rounds] == [(True, True), (False, True)]


def test_a_secure_plan_is_not_sent(train, tmp_path):
    secure, grid = build(tmp_path / "secure", clip_norm=1, secure_aggregation=True), Grid(GOOD)
    secure_eval = build(tmp_path / "eval", kind="eval", secure_aggregation=True)
    for config in ({"plan": secure}, {"plan": build(tmp_path / "plain"), "eval-plan": secure_eval}):
        with pytest.raises(fl_client.InvalidArgumentError, match="needs secure aggregation"):
            train(grid, **config)
    assert grid.sent == []


class Node:
    """Records the size of each plan that it is sent."""

    def __init__(self, **config):
        self.config, self.plan_sizes = config, []

    def __call__(self, message):
        self.plan_sizes.append(len(message.content["fl-client"].get("plan", b"")))
        return self.reply(message)

    def reply(self, message):
        return client_app(message, Context(1, 2, self.config, RecordDict(), {}))


class OlderNode(Node):
    def reply(self, message):
        if not messages.has_field(message, "plan"):
            return Message(Error(100, "INVALID_ARGUMENT"), reply_to=message)
        return super().reply(message)


def test_a_plan_with_embedded_weights_reaches_a_node_once(train, tmp_path, monkeypatch):
    folder, tables = embedding.write_files(tmp_path), embedding.watch_tables(monkeypatch)
    examples = str(folder / "examples.tfrecord")
    monkeypatch.setattr("fl_client.flower.nodes._POLL_SECONDS", 0.01)
    nodes = [
        Node(examples=examples, **{"state-dir": str(tmp_path / "a")}),
        Node(examples=examples),
        Node(examples="absent.csv", **{"state-dir": str(tmp_path / "b")}),
        OlderNode(examples=examples, **{"state-dir": str(tmp_path / "c")}),
    ]
    rounds = train(Grid(*nodes), plan=str(folder / "server_plan.pb"), rounds=2)
    size = len(embedding.plan_bytes())
    assert [node.plan_sizes for node in nodes] == [[0, size, 0]] * 3 + [[0, size, 0, size]]
    assert [each["outcomes"] for each in rounds] == [{"SUCCESS": 3, "EXAMPLE_ITERATOR_ERROR": 1}] * 2
    assert sum(mapping.file_of(table) is not None for table in tables) == 3

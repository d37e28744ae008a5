"""Real check-ins: policies, several tasks, evaluation and Android's plans."""

import time

import keras
import pytest

import fl_client
from fl_client import InvalidArgumentError, Outcome
from fl_client.common.extras import install_command
from fl_client.stores.formats.tfrecord import read_records
from tests.support.cli import finish, in_process, python
from tests.support.paths import DIGITS, PLANS, shared_case
from tests.support.waiting import wait_until

EXAMPLES = list(read_records(DIGITS / "examples.tfrecord"))


@pytest.fixture
def check_in(tmp_path):
    def run(server, device="a", population="app/pop", examples=EXAMPLES[:200]):
        with fl_client.CheckInClient(server.url, state_dir=tmp_path / device) as client:
            result = client.check_in(population, examples=examples, if_early="go")
            run.calls = client.call_stats()
            return result

    return run


@pytest.fixture(scope="module")
def eval_plan(tmp_path_factory):
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)])
    options = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"], "kind": "eval"}
    return fl_client.build_plan(model, output=tmp_path_factory.mktemp("eval"), **options).server_plan


def test_a_device_gives_one_update_to_a_round_and_downloads_the_plan_once(serve, check_in):
    server = serve()
    assert [check_in(server, device).outcome.name for device in "aab"] == ["SUCCESS", "REJECTED", "SUCCESS"]
    assert check_in.calls["download"].calls == 2
    assert check_in(server, "a").outcome is Outcome.SUCCESS
    assert check_in.calls["download"].calls == 1
    assert server.round(1).outcomes == {"SUCCESS": 2}


def test_a_device_with_too_few_examples_stays_away(serve, check_in):
    server = serve(min_examples=50)
    assert check_in(server, examples=EXAMPLES[:49]).outcome is Outcome.REJECTED
    assert check_in(server, examples=EXAMPLES[:50]).outcome is Outcome.SUCCESS


def test_a_period_between_contributions_spans_rounds(serve, check_in):
    server = serve(clients_per_round=1, min_period=2)
    assert check_in(server).outcome is Outcome.REJECTED  # a new device cannot know that it has kept the period
    wait_until(lambda: check_in(server).outcome is Outcome.SUCCESS)
    assert check_in(server).outcome is Outcome.REJECTED


def test_a_failed_computation_is_counted(serve, check_in):
    server = serve(clients_per_round=1)
    assert check_in(server, examples=[b"\xff"]).outcome is Outcome.TENSORFLOW_ERROR
    check_in(server)
    assert server.round(1).outcomes == {"SUCCESS": 1, "DEVICE_ERROR": 1}


def test_a_device_that_is_late_is_soon_due_again(serve, check_in):
    def slow_examples():
        check_in(server, "quick")
        return iter(EXAMPLES[:10])

    server = serve(clients_per_round=1)
    result = check_in(server, examples=slow_examples)
    assert result.outcome is Outcome.SERVER_ABORTED
    assert result.next_check_in < time.time() + 60


def test_evaluation_on_devices_and_on_a_file_agree(serve, check_in, eval_plan, tmp_path):
    settings = {"clients_per_round": 1, "rounds": 2, "eval_plan": eval_plan, "eval_every": 2}
    on_devices, on_file = serve(**settings), serve(**settings, eval_examples=EXAMPLES[:200], output=tmp_path / "other")
    names = [check_in(on_devices).tasks[0].name.partition(".")[0] for _ in range(3)]
    assert names == ["digits@1", "digits@2", "digits-eval@2"]
    for _ in range(2):
        check_in(on_file)
    assert on_devices.round(1).evaluation == {}
    assert on_devices.round(2).evaluation == pytest.approx(on_file.round(2).evaluation)
    assert on_file.round(2).evaluation["metrics/accuracy"] > 0.2


@pytest.mark.parametrize("name", ["digits", "digits-private"])
def test_devices_are_not_given_a_training_plan_to_evaluate_with(serve, name):
    with pytest.raises(InvalidArgumentError, match="is a training plan"):
        serve(clients_per_round=3, eval_plan=PLANS / name / "server_plan.pb")


def test_an_evaluation_in_the_clear_beside_secure_training_gets_a_warning(serve, eval_plan, caplog):
    serve(server_plan=PLANS / "digits-private/server_plan.pb", clients_per_round=3, eval_plan=eval_plan)
    assert "The evaluation plan has no secure aggregation" in caplog.text


def test_several_tasks_and_populations(serve, check_in, tmp_path):
    (tmp_path / "plans").symlink_to(DIGITS.parent)
    tasks = [("one", "a", "multiple"), ("two", "a", "multiple"), ("three", "a", "single"), ("four", "b", "single")]
    (tmp_path / "tasks.toml").write_text(
        'Server-Plan = "plans/digits/server_plan.pb"\nclients_per_round = 1\nrounds = 1\n'
        + "".join(f'[[task]]\nname = "{x}"\npopulation = "{y}"\nassignment = "{z}"\n' for x, y, z in tasks)
    )
    server = serve(config=tmp_path / "tasks.toml")
    done = {name: [task.name.partition("@")[0] for task in check_in(server, population=name).tasks] for name in "ab"}
    assert done == {"a": ["one", "two", "three"], "b": ["four"]}
    assert [len(task.rounds) for task in server.ended.result(30).tasks.values()] == [1] * 4
    assert (tmp_path / "run/four/server_state.ckp").is_file()


TASK = f'[[task]]\nserver-plan = "{DIGITS}/server_plan.pb"\npopulation = "p"\nclients-per-round = 2\nrounds = 1\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "has no task"),
        ("[task", "not a TOML file"),
        (TASK + "dead-line = 3", "Task 1 of .* no key 'dead_line'. Did you mean 'deadline'"),
        (TASK + 'deadline = "3"', "deadline must be a number above 0, not '3'"),
        (TASK + "min-results = 3", "cannot exceed"),
        (TASK + "cohort-size = 5", "`cohort_size=` needs a plan with secure aggregation"),
        (TASK + "min-cohort = 5", "`min_cohort=` needs a plan with secure aggregation"),
        (TASK + "step-timeout = 5", "`step_timeout=` needs a plan with secure aggregation"),
        (TASK + "state = 3", "state must be a path"),
        (TASK.replace("rounds = 1", ""), "give rounds"),
        (TASK + TASK, "Two tasks are called 'digits'"),
    ],
)
def test_mistakes_in_a_config_file(serve, tmp_path, text, problem):
    (tmp_path / "tasks.toml").write_text(text)
    with pytest.raises(InvalidArgumentError, match=problem):
        serve(config=tmp_path / "tasks.toml")


def test_mistakes_in_the_arguments(serve, capsys, tmp_path):
    with pytest.raises(InvalidArgumentError, match="`rounds=` belongs in that file"):
        serve(config="tasks.toml", rounds=3)
    with pytest.raises(fl_client.FlClientError, match="Check that the state was built with this plan"):
        serve(state={"other": 1})
    output = in_process(capsys, "serve", DIGITS / "server_plan.pb", "--rounds", 1, "--output", tmp_path)
    assert "Give --population, --clients-per-round, or a file of tasks as --config" in output.err


def test_without_the_extra(tmp_path):
    code = "import sys; sys.modules['starlette'] = None; from fl_client.cli import main; main()"
    flags = ["--population", "p", "--clients-per-round", 1, "--rounds", 1, "--output", tmp_path]
    assert install_command("serve") in finish(python(code, "serve", DIGITS / "server_plan.pb", *flags)).err


@pytest.mark.parametrize("name", ["android-mlp-train/server_plan.pb", "android-auc-train/plan.pb"])
def test_androids_plans_give_the_simulators_metrics(serve, check_in, name):
    case = shared_case(name.partition("/")[0])
    plan, examples = case.parent / name, case / "examples.tfrecord"
    server = serve(server_plan=plan, clients_per_round=1, rounds=1)
    assert check_in(server, examples=examples).outcome is Outcome.SUCCESS
    sizes = {"clients_per_round": 1, "rounds": 1, "split": "files"}
    (simulated,) = fl_client.simulate(plan, state=case / "server_state.ckp", examples=[examples], **sizes).rounds
    assert server.round(1).metrics == simulated.metrics

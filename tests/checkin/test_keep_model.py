"""keep_model: the latest plan and checkpoint, in a folder of the app's."""

import errno
import os

import numpy as np
import pytest

from fl_client import InvalidArgumentError, Outcome, UploadPolicy, checkpoints, read_checkpoint, run_plan
from fl_client.checkin import keeping
from fl_client.common import swapping
from fl_client.common.files import locked
from fl_client.proto.plan_pb2 import ClientOnlyPlan
from tests.support import embedding, wire
from tests.support.cli import in_process
from tests.support.fcp_server import Task, digits_task
from tests.support.forking import fork, run_alone
from tests.support.paths import DIGITS, PLANS
from tests.support.plans import numbers, plan_of, succeeded, summing, total

PLAN, CHECKPOINT = digits_task().plan, digits_task().checkpoint
NEWER_PLAN = PLAN + wire.encode({2000: "a field that this release does not know"})
NEWER_CHECKPOINT = checkpoints.encode({name: x + 1 for name, x in read_checkpoint(CHECKPOINT).items()})
SMALL_CHECKPOINT = checkpoints.encode({"total": np.int64(0)})


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "app" / "model"


def held_in(folder):
    assert not any(path.is_symlink() for path in folder.iterdir())
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def model(plan, checkpoint):
    return {"plan.pb": plan, "checkpoint.ckp": checkpoint}


def test_the_command_keeps_what_run_plan_can_run(server, command, capsys, folder, tmp_path):
    server.delivery = "url+gzip"
    assert "model kept" in in_process(capsys, *command, "--keep-model", folder).out
    assert held_in(folder) == model(PLAN, CHECKPOINT)
    rest = ["--examples", DIGITS / "examples.tfrecord", "--output", tmp_path / "update"]
    assert in_process(capsys, "run-plan", folder / "plan.pb", *rest).code == 0
    assert (tmp_path / "update").read_bytes() == server.updates[0][1]


def test_both_are_replaced_and_other_files_stay(server, device, folder):
    device.check_in(server, keep_model=folder)
    (folder / "labels.txt").write_bytes(b"the app's")
    server.tasks = [Task(NEWER_PLAN, NEWER_CHECKPOINT)]
    assert device.check_in(server, keep_model=folder).tasks[0].model_kept
    assert held_in(folder) == model(NEWER_PLAN, NEWER_CHECKPOINT) | {"labels.txt": b"the app's"}


def test_what_a_link_leads_to_is_left_alone(server, device, folder, tmp_path):
    folder.mkdir(parents=True)
    (tmp_path / "shipped").write_bytes(b"shipped with the app")
    (folder / "plan.pb").symlink_to(tmp_path / "shipped")
    device.check_in(server, keep_model=folder)
    assert (held_in(folder), (tmp_path / "shipped").read_bytes()) == (model(PLAN, CHECKPOINT), b"shipped with the app")


def test_an_unchanged_plan_is_written_once(serve, device, folder):
    plan, inodes = embedding.plan_bytes(), set()
    server = serve(Task(plan))
    for number in (1, 2):
        index = ClientOnlyPlan(client_persisted_data={"min_sep_policy_index": number}).SerializeToString()
        server.tasks = [Task(plan + index, checkpoint := checkpoints.encode({"total": np.int64(number)}))]
        succeeded(device.check_in(server, numbers(*embedding.ROWS), keep_model=folder))
        assert held_in(folder) == model(plan, checkpoint)
        inodes.add(((folder / "plan.pb").stat().st_ino, (folder / "plan.pb").stat().st_mtime_ns))
    assert len(inodes) == 1
    assert run_plan(folder / "plan.pb", examples=numbers(*embedding.ROWS)).update == {"sum": embedding.SUM}


def test_a_damaged_copy_is_mended(server, device, folder):
    device.check_in(server, keep_model=folder)
    (folder / "plan.pb").write_bytes(PLAN[:-1] + bytes([PLAN[-1] ^ 1]))
    device.check_in(server, keep_model=folder)
    assert held_in(folder) == model(PLAN, CHECKPOINT)


@plan_of
def evaluating(feeds):
    return dict.fromkeys(["totals/loss", "metrics/loss", "weight"], total(feeds.numbers()))


@pytest.mark.parametrize("why", ["declined", "misfit", "evaluation", "no checkpoint", "query", "eligibility"])
def test_what_is_not_kept(server, device, folder, why):
    device.check_in(server, keep_model=folder)
    options, outcome = {"examples": numbers(1)}, Outcome.SUCCESS
    if why == "declined":
        server.tasks, outcome = [Task(NEWER_PLAN, NEWER_CHECKPOINT)], Outcome.DECLINED
        options = {"policy": UploadPolicy(allowed_plans=["0" * 64])}
    elif why == "misfit":
        server.tasks, options, outcome = [Task(NEWER_PLAN, SMALL_CHECKPOINT)], {}, Outcome.TENSORFLOW_ERROR
    elif why == "evaluation":
        server.tasks = [Task(evaluating(), SMALL_CHECKPOINT)]
    elif why == "no checkpoint":
        server.tasks = [Task(summing())]
    elif why == "query":
        server.tasks = [Task((PLANS / "direct-query" / "plan.pb").read_bytes(), SMALL_CHECKPOINT)]
        options = {"examples": PLANS / "direct-query" / "examples.tfrecord"}
    else:
        names = ("plan.pb", "checkpoint.ckp")
        server.eligibility_task = Task(*((PLANS / "eligibility" / name).read_bytes() for name in names))
        server.tasks, outcome = [], Outcome.REJECTED
        options = {"examples": PLANS / "eligibility" / "examples.tfrecord"}
    result = device.check_in(server, keep_model=folder, **options)
    assert result.outcome is outcome, result.message
    assert not any(task.model_kept for task in result.tasks)
    assert held_in(folder) == model(PLAN, CHECKPOINT)


def test_it_is_kept_whatever_becomes_of_the_update(server, device, folder, tmp_path):
    assert (
        device.check_in(server, keep_model=folder, policy=UploadPolicy(min_examples=9999)).outcome is Outcome.DECLINED
    )
    server.faults["upload"] = [409]
    assert device.check_in(server, keep_model=tmp_path / "other").outcome is Outcome.SERVER_ABORTED
    assert held_in(folder) == held_in(tmp_path / "other") == model(PLAN, CHECKPOINT)


@pytest.mark.parametrize(
    ("pattern", "kept"), [(None, [True, True]), ("words", [True, False]), ("w*", [True, False]), ("word", [False] * 2)]
)
def test_of_several_tasks(serve, device, folder, pattern, kept):
    tasks = [Task(PLAN, CHECKPOINT, "words@3.a1", mode=2), Task(NEWER_PLAN, NEWER_CHECKPOINT, "emoji@7.a1", mode=2)]
    server = serve(*tasks)
    server.has_spec = True
    result = succeeded(device.check_in(server, keep_model=folder, keep_task=pattern))
    assert [task.model_kept for task in result.tasks] == kept
    models = [model(task.plan, task.checkpoint) for task, is_kept in zip(tasks, kept, strict=True) if is_kept]
    assert held_in(folder) == (models[-1] if models else {})


def test_a_full_disk_costs_only_the_new_model(server, device, folder, monkeypatch, caplog):
    def write_only_the_plan(path, *pieces, write=swapping.write_atomically):
        if path.name != "plan.pb":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *pieces)

    device.check_in(server, keep_model=folder)
    monkeypatch.setattr(swapping, "write_atomically", write_only_the_plan)
    server.tasks = [Task(NEWER_PLAN, NEWER_CHECKPOINT)]
    assert not succeeded(device.check_in(server, keep_model=folder)).tasks[0].model_kept
    assert (held_in(folder), "no space left" in caplog.text) == (model(PLAN, CHECKPOINT), True)


def test_a_reader_can_lock_the_folder(server, device, folder, monkeypatch, caplog):
    monkeypatch.setattr(keeping, "_LOCK_SECONDS", 0.1)
    folder.mkdir(parents=True)
    with locked(folder):
        succeeded(device.check_in(server, keep_model=folder))
    assert (held_in(folder), "has locked it" in caplog.text) == ({}, True)


def test_mistakes_are_refused_before_the_server_is_asked(server, device, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "odd" / "plan.pb").mkdir(parents=True)
    for options, words in [
        ({"keep_model": tmp_path / "file"}, "it is a file"),
        ({"keep_model": tmp_path / "odd"}, "its plan.pb is a folder"),
        ({"keep_model": True}, "path of a folder"),
        ({"keep_model": ""}, "path of a folder"),
        ({"keep_task": "words"}, "a folder to go to"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            device.check_in(server, **options)
    assert server.seen == []


@pytest.mark.parametrize("before", ["old", ""])
def test_killed_at_every_step_of_a_swap(tmp_path, before):
    def program(root, before):
        import itertools
        import sys
        from pathlib import Path

        from fl_client.common.swapping import replace_together

        def replace_until(moment, folder):
            def kill_at_the_moment(frame, event, function):
                changes = ("mkdir", "link", "symlink", "replace", "unlink", "rmdir")
                if event == "c_call" and function.__name__ in changes and next(calls) == moment:
                    os.kill(os.getpid(), 9)

            calls = itertools.count()
            sys.setprofile(kill_at_the_moment)
            replace_together(folder, {"a": [b"new"], "b": [b"n", b"ew"]})

        for moment in itertools.count():
            (folder := Path(root, str(moment))).mkdir()
            for name in "ab" if before else "":
                (folder / name).write_text(before)
            if not os.waitpid(fork(lambda: replace_until(moment, folder)), 0)[1]:  # noqa: B023
                break

    run_alone(program, tmp_path, before)
    seen = set()
    for folder in tmp_path.glob("[0-9]*"):
        seen.add(tuple((folder / name).read_text() if (folder / name).exists() else "" for name in "ab"))
        swapping.replace_together(folder, {"a": [b"new"], "b": [b"newer"]})
        assert held_in(folder) == {"a": b"new", "b": b"newer"}
    assert seen == {(before, before), ("new", "new")}

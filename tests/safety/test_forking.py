"""A child that is forked while another thread is inside fl-client inherits nothing that it would wait for."""

import os
import sys
import threading
import time
from pathlib import Path

import fl_client
from fl_client.opstats.store import OpStatsStore
from tests.support.forking import fork, in_child, join, run_alone
from tests.support.paths import DIGITS


def test_while_opstats_are_written(tmp_path):
    def program(state):
        from fl_client.opstats import tables
        from fl_client.opstats.records import RunLabels, RunRecord
        from fl_client.opstats.store import OpStatsStore

        def save(task):
            OpStatsStore(state, lock_timeout=0).save(RunRecord(labels=RunLabels(task=task)))

        insert, is_writing = tables.insert, threading.Event()
        tables.insert = lambda *arguments: is_writing.set() or time.sleep(0.2) or insert(*arguments)
        threading.Thread(target=save, args=["parent"]).start()
        is_writing.wait()
        in_child(lambda: save("child"))
        save("parent again")

    run_alone(program, tmp_path)
    assert [run.labels.task for run in OpStatsStore(tmp_path).read().runs] == ["parent", "child", "parent again"]


def test_at_any_moment_of_a_run(tmp_path):
    def program(state):
        def run(task):
            result = fl_client.run_plan(
                DIGITS / "plan.pb",
                checkpoint=DIGITS / "checkpoint.ckp",
                examples=[{"x": [0.5] * 64, "y": 3}] * 40,
                state_dir=state,
                labels=fl_client.RunLabels(task=task),
            )
            assert result.outcome.name == "SUCCESS", result.message

        def keep_running():
            while not is_done.is_set():
                run("parent")

        is_done = threading.Event()
        (thread := threading.Thread(target=keep_running)).start()
        try:
            for number in range(8):
                time.sleep(0.003 * number)
                in_child(lambda: run("child"))
        finally:
            is_done.set()
            thread.join()

    run_alone(program, tmp_path)
    runs = OpStatsStore(tmp_path).read().runs
    assert {run.outcome for run in runs} == {"SUCCESS"}
    assert sum(run.labels.task == "child" for run in runs) == 8


def test_a_run_in_the_background_stays_the_parents():
    def program():
        from fl_client.runner import start_plan

        def examples():
            may_go_on.wait()
            yield {"x": [0.5] * 64, "y": 3}

        may_go_on = threading.Event()
        pending = start_plan(DIGITS / "plan.pb", checkpoint=DIGITS / "checkpoint.ckp", examples=examples)
        in_child(lambda: print(pending.done(), flush=True))
        may_go_on.set()
        print(pending.result().outcome.name)

    assert run_alone(program).split() == ["True", "SUCCESS"]


def test_a_folders_lock_stays_the_parents_alone(tmp_path):
    def program(folder):
        from fl_client.common.files import locked

        def is_free():
            try:
                with locked(Path(folder), wait=False):
                    return True
            except BlockingIOError:
                return False

        parent = os.getpid()
        with locked(Path(folder)):
            if child := os.fork():
                join(child)
                assert not is_free(), "the child's leaving the block must not unlock it"
        if os.getpid() != parent:
            os._exit(0)

        # A holder forks and dies, and its child lives on.
        (ready, set_ready), (until_the_end, end) = os.pipe(), os.pipe()

        def hold_and_die():
            with locked(Path(folder)):
                fork(lambda: (os.close(end), os.write(set_ready, b"!"), os.read(until_the_end, 1)))
                os._exit(0)

        in_child(hold_and_die)
        os.read(ready, 1)
        assert is_free()

    run_alone(program, tmp_path)


def test_what_another_thread_holds_is_free_in_the_child(tmp_path):
    def program(folder):
        import gc

        from fl_client.common import mapping
        from fl_client.common.collector import paused_collector
        from fl_client.profiling import registry

        fl_client.profiling.start(Path(folder, "profile.json"))
        plan, sha256, is_holding = fl_client.load_plan(DIGITS / "plan.pb"), mapping.sha256, threading.Event()

        def hold(*_):
            with registry._lock, registry.active[0]._lock, paused_collector():
                is_holding.set()
                threading.Event().wait()

        mapping.sha256 = hold
        threading.Thread(target=lambda: plan.sha256, daemon=True).start()
        is_holding.wait()
        mapping.sha256 = sha256

        def use_all():
            with fl_client.profiling.scope("in the child"):
                assert len(plan.sha256) == 64
            fl_client.profiling.finalize()
            assert gc.isenabled()

        in_child(use_all)

    run_alone(program, tmp_path)
    assert "in the child" in (tmp_path / "profile.json").read_text()


def test_during_a_lazy_import(tmp_path):
    (tmp_path / "slow_extra.py").write_text("import time; time.sleep(0.3); is_whole = True")

    def program(folder):
        from fl_client.common import extras

        def use():
            assert extras.require("slow_extra", extra="", purpose="").is_whole

        sys.path.append(folder)
        threading.Thread(target=use).start()
        while "slow_extra" not in sys.modules:
            time.sleep(0.001)
        in_child(use)

    run_alone(program, tmp_path)


def test_a_fork_waits_neither_for_its_own_thread_nor_for_ever():
    def program():
        from fl_client.common import forking

        def enter():
            with forking.postponed():
                print("entered", flush=True)

        forking._LONGEST_WAIT_SECONDS = 1000
        with forking.postponed():
            in_child(enter)

        def get_stuck():
            with forking.postponed():
                is_stuck.set()
                threading.Event().wait()

        forking._LONGEST_WAIT_SECONDS, is_stuck = 0.01, threading.Event()
        threading.Thread(target=get_stuck, daemon=True).start()
        is_stuck.wait()
        in_child(enter)
        enter()

    assert run_alone(program).split() == ["entered"] * 3

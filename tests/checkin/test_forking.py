"""A client that was made before a fork works on both sides of it."""

import os
import subprocess
import sys
import threading
import time

import pytest
import trustme

import fl_client
from tests.support.cli import finish
from tests.support.fcp_server import POPULATION
from tests.support.forking import complaints, fork, in_child, join, run_alone, start_alone
from tests.support.paths import DIGITS


@pytest.mark.parametrize("is_used", [False, True])
def test_between_rounds(serve, device, tmp_path, is_used):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    server = serve(certificate=authority.issue_cert("localhost"))

    def program(url, state, population, ca_file, is_used):
        client = fl_client.CheckInClient(url, state_dir=state, ca_file=ca_file, connections=1, when=lambda: True)

        def check_in():
            result = client.check_in(population, examples=DIGITS / "examples.tfrecord")
            assert result.outcome.name == "SUCCESS", result.message

        if is_used == "True":
            check_in()
        in_child(client.close)
        if not (child := os.fork()):
            check_in()
            assert client.call_stats()["upload"].calls == 1
            sys.exit()  # with all of Python's finalizers
        join(child)
        check_in()
        client.close()

    run_alone(program, server.url, device.state_dir, POPULATION, tmp_path / "ca.pem", is_used)
    assert [run.outcome for run in device.runs] == ["SUCCESS"] * (2 + is_used)
    *before, in_the_child, after = [seen.port for seen in server.calls("upload")]
    assert before == [after] * is_used, "the parent keeps its connection"
    assert in_the_child != after


def test_in_the_middle_of_a_round(server, device):
    server.windows["accepted"] = (3600, 3600)

    def program(url, state, population):
        import asyncio
        import gc

        def examples():
            is_reading.set()
            may_go_on.wait()
            yield {"x": [0.5] * 64, "y": 3}

        async def awaited():
            return await pending

        def in_the_child():
            assert pending.done()
            assert (pending.result().outcome.name, "forked" in pending.result().message) == ("INTERRUPTED", True)
            assert asyncio.run(awaited()) is pending.result()
            pending.cancel()
            gc.collect()
            # It is the parent's turn, and waiting for that can be aborted.
            aborted = client.check_in(population, if_early="go", should_abort=iter([False, False, True]).__next__)
            assert (aborted.outcome.name, aborted.endpoint) == ("INTERRUPTED", None)
            os.write(set_ready, b"!")
            assert client.check_in(population, if_early="return").outcome.name == "TOO_EARLY"
            client.close()

        is_reading, may_go_on, (ready, set_ready) = threading.Event(), threading.Event(), os.pipe()
        client = fl_client.CheckInClient(url, state_dir=state)
        pending = client.start(population, examples=examples)
        is_reading.wait()
        child = fork(in_the_child)
        os.close(set_ready)
        os.read(ready, 1)
        may_go_on.set()
        assert pending.result().outcome.name == "SUCCESS"
        join(child)
        in_child(lambda: print(pending.result(0).outcome.name, flush=True))

    assert run_alone(program, server.url, device.state_dir, POPULATION) == "SUCCESS\n"
    assert (len(server.calls("eligibility")), len(server.updates)) == (1, 1)
    assert [run.outcome for run in device.runs] == ["SUCCESS"]


def test_a_call_under_way_is_the_parents(server, device):
    def program(url, state, population):
        import psutil

        client = fl_client.CheckInClient(url, state_dir=state, connections=1)
        pending = client.start(population, examples=DIGITS / "examples.tfrecord")
        input()

        def count_connections():
            print(len(psutil.Process().net_connections("tcp")), flush=True)

        count_connections()
        in_child(lambda: (count_connections(), client.close()))
        print(flush=True)
        print(pending.result().outcome.name, client.call_stats()["upload"].calls)

    def fork_meanwhile():
        process.stdin.write("\n")
        process.stdin.flush()
        connections.extend(process.stdout.readline().strip() for _ in range(3))

    connections, server.faults["upload"] = [], [fork_meanwhile]
    process = start_alone(program, server.url, device.state_dir, POPULATION, stdin=subprocess.PIPE)
    process.wait(100)
    output = finish(process)
    assert (connections, output.out, complaints(output)) == (["1", "0", ""], "SUCCESS 1\n", [])
    assert len(server.updates) == 1


def test_at_any_moment_of_the_first_rounds(server, device):
    server.populations = ["parent", "child"]

    def program(url, state):
        def check_in(population):
            result = client.check_in(population, examples=[{"x": [0.5] * 64, "y": 3}] * 40, if_early="go")
            assert result.outcome.name == "SUCCESS", result.message

        def keep_checking_in():
            while not is_done.is_set():
                check_in("parent")

        client, is_done = fl_client.CheckInClient(url, state_dir=state, when=lambda: True), threading.Event()
        (thread := threading.Thread(target=keep_checking_in)).start()
        children = [time.sleep(0.005 * number) or fork(lambda: check_in("child")) for number in range(6)]
        is_done.set()
        thread.join()
        for child in children:
            join(child)

    run_alone(program, server.url, device.state_dir)
    assert [run.outcome for run in device.runs] == ["SUCCESS"] * len(server.updates)
    assert sum(run.labels.population == "child" for run in device.runs) == 6

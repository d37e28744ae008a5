import contextlib
import threading

import pytest

import fl_client
from fl_client.common.threads import in_background
from tests.support.paths import DIGITS
from tests.support.waiting import wait_until


class Running:
    """`fl_client.serve` on a thread, on a free port of loopback."""

    def __init__(self, arguments):
        self.rounds, self.addresses, self._stop = [], [], threading.Event()
        callbacks = {
            "on_start": self.addresses.append,
            "on_round": self.rounds.append,
            "should_abort": self._stop.is_set,
        }
        _, self.ended = in_background(lambda: fl_client.serve(port=0, **callbacks, **arguments), "test-server")
        wait_until(lambda: self.addresses or self.ended.done())
        if not self.addresses:
            self.ended.result()
        self.url, self.status_url = self.addresses[0].url, self.addresses[0].status_url

    def round(self, number):
        wait_until(lambda: len(self.rounds) >= number)
        return self.rounds[number - 1]

    def close(self):
        self._stop.set()
        return self.ended.result(30)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server of the digits plan, with two devices a round, unless the arguments say otherwise."""
    monkeypatch.setattr("fl_client.serving.server.SECONDS_TO_LINGER", 0)
    with contextlib.ExitStack() as stack:

        def start(**arguments):
            task = {
                "server_plan": DIGITS / "server_plan.pb",
                "population": "app/pop",
                "clients_per_round": 2,
                "rounds": 9,
            }
            defaults = {"output": tmp_path / "run"} | ({} if "config" in arguments else task)
            return stack.enter_context(contextlib.closing(Running(defaults | arguments)))

        yield start

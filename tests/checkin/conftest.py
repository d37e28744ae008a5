import contextlib

import pytest

import fl_client
from fl_client.opstats.store import OpStatsStore
from tests.support.fcp_server import POPULATION, FcpServer, digits_task
from tests.support.paths import DIGITS


@pytest.fixture(autouse=True)
def _no_system_bus(tmp_path, monkeypatch):
    """No test reaches the machine's own D-Bus."""
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")


@pytest.fixture
def serve():
    """Starts a server, by default with the digits task."""
    with contextlib.ExitStack() as stack:

        def start(*tasks, **options):
            return stack.enter_context(contextlib.closing(FcpServer(*tasks or [digits_task()], **options)))

        yield start


@pytest.fixture
def server(serve):
    return serve()


class Device:
    """Each check-in has a new client, as after a restart."""

    def __init__(self, state_dir):
        self.state_dir = state_dir

    def client(self, server, **options):
        url = server.url if isinstance(server, FcpServer) else server
        return fl_client.CheckInClient(url, **{"state_dir": self.state_dir, "retry_delay": 0.001, **options})

    def check_in(self, server, examples=DIGITS / "examples.tfrecord", if_early="go", should_abort=None, **options):
        keeping = {name: options.pop(name) for name in ("keep_model", "keep_task") if name in options}
        with self.client(server, **options) as client:
            return client.check_in(
                POPULATION, examples=examples, if_early=if_early, should_abort=should_abort, **keeping
            )

    @property
    def runs(self):
        return OpStatsStore(self.state_dir).read().runs

    @property
    def events(self):
        return [event.kind.name for event in self.runs[-1].events]


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path / "state")


@pytest.fixture
def command(server, device):
    places = ["--examples", DIGITS / "examples.tfrecord", "--state-dir", device.state_dir]
    return ["check-in", "--server", server.url, "--population", POPULATION, *places]

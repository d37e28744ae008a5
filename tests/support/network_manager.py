"""A real dbus-daemon on a socket of the test's own, and a stand-in for NetworkManager on it."""

import contextlib
import subprocess
import threading

import jeepney
from jeepney.io.blocking import open_dbus_connection

UNKNOWN, YES, NO, GUESS_YES, GUESS_NO = range(5)
_NAME = "org.freedesktop.NetworkManager"
_CONFIGURATION = """<busconfig>
  <listen>unix:path={socket}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"""


@contextlib.contextmanager
def private_bus(folder):
    """Yields its address."""
    (folder / "bus.conf").write_text(_CONFIGURATION.format(socket=folder / "bus"))
    command = ["dbus-daemon", f"--config-file={folder / 'bus.conf'}", "--nofork", "--nosyslog", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as daemon:
        try:
            address = daemon.stdout.readline().strip()
            assert address.startswith(f"unix:path={folder}")
            yield address
        finally:
            daemon.terminate()


class NetworkManager:
    """`metered` is a value of its property, the name of an error to answer with, or None for silence."""

    def __init__(self, address):
        self.metered, self.questions = NO, 0
        self._bus, self._closing = open_dbus_connection(address), threading.Event()
        self._bus.send_and_get_reply(jeepney.message_bus.RequestName(_NAME))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()
        self._bus.close()

    def _serve(self):
        while not self._closing.is_set():
            with contextlib.suppress(TimeoutError):
                message = self._bus.receive(timeout=0.02)
                if message.header.message_type is jeepney.MessageType.method_call and self.metered is not None:
                    self._bus.send(self._answer(message))
                    self.questions += 1

    def _answer(self, call):
        names = (jeepney.HeaderFields.path, jeepney.HeaderFields.interface, jeepney.HeaderFields.member)
        assert [*(call.header.fields[name] for name in names), *call.body] == [
            "/org/freedesktop/NetworkManager",
            "org.freedesktop.DBus.Properties",
            "Get",
            _NAME,
            "Metered",
        ]
        if isinstance(self.metered, str):
            return jeepney.new_error(call, f"org.freedesktop.DBus.Error.{self.metered}")
        return jeepney.new_method_return(call, "v", (("u", self.metered),))

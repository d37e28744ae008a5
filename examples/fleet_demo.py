"""Trains the digit classifier with a server and five devices, each a process, and kills two of them on the way.

python examples/fleet_demo.py [FOLDER]
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import fl_client
from fl_client.stores.formats.tfrecord import read_records, write_records

DIGITS = Path(__file__).resolve().parents[1] / "plans" / "digits"
POLICY = Path(__file__).resolve().with_name("policy.toml")
DEVICES, ROUNDS, GOAL = 5, 14, 0.9
KILL_DEVICE_AFTER, KILL_SERVER_AFTER = 3, 7


class Fleet:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder, self._stack, self._port = folder, stack, 0
        examples = list(read_records(DIGITS / "examples.tfrecord"))
        (folder / "shares").mkdir(parents=True)
        for number in range(DEVICES):
            write_records(folder / "shares" / f"{number}.tfrecord", examples[number::DEVICES])

    def _start(self, *arguments: object, **options: Any) -> "subprocess.Popen[str]":
        command = [sys.executable, "-m", "fl_client", *map(str, arguments), "--population", "app/digits"]
        process = self._stack.enter_context(subprocess.Popen(command, text=True, **options))
        self._stack.callback(process.kill)
        return process

    def start_server(self) -> "subprocess.Popen[str]":
        """Always the same command, but that the first start picks the port."""
        task = ["--clients-per-round", DEVICES, "--rounds", ROUNDS, "--output", self.folder / "run"]
        server = self._start(
            "serve", DIGITS / "server_plan.pb", *task, "--port", self._port, "--json", stdout=subprocess.PIPE
        )
        self._url = next_line(server)["url"]
        self._port = int(self._url.rpartition(":")[2])
        return server

    def start_device(self, number: int) -> "subprocess.Popen[str]":
        files = [
            "--examples",
            self.folder / f"shares/{number}.tfrecord",
            "--state-dir",
            self.folder / f"device-{number}",
            "--policy",
            POLICY,
        ]
        return self._start(
            "check-in", "--server", self._url, *files, "--forever", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )


def next_line(server: "subprocess.Popen[str]") -> dict[str, Any]:
    assert server.stdout is not None
    return json.loads(server.stdout.readline() or "{}")


def train(folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        fleet = Fleet(folder, stack)
        server = fleet.start_server()
        devices = [fleet.start_device(number) for number in range(DEVICES)]
        while line := next_line(server):
            print(f"round {line['round']}: accuracy {line['metrics']['metrics/accuracy']:.1%}", flush=True)
            if line["round"] == KILL_DEVICE_AFTER:
                print("Killing a device, and starting it again.")
                devices[0].kill()
                devices[0] = fleet.start_device(0)
            if line["round"] == KILL_SERVER_AFTER:
                print("Killing the server, and starting it again.")
                server.kill()
                server.wait()
                server = fleet.start_server()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        train(folder := Path(sys.argv[1] if sys.argv[1:] else scratch))
        simulated = fl_client.simulate(
            DIGITS / "server_plan.pb",
            state=DIGITS / "server_state.ckp",
            examples=folder / "shares",
            split="files",
            clients_per_round=DEVICES,
            rounds=ROUNDS,
            workers=1,
        )
        served = fl_client.read_checkpoint(folder / "run" / "server_state.ckp")
        rounds = json.loads((folder / "run" / "rounds.json").read_text())["rounds"]
    difference = max(abs(served[name] - weights).max() for name, weights in simulated.state.items())
    accuracy = rounds[-1]["metrics"]["metrics/accuracy"]
    print(f"The fleet reached {accuracy:.1%}. Its weights differ from the simulator's by at most {difference:.1g}.")
    sys.exit(0 if accuracy >= GOAL and difference < 1e-5 else 1)


if __name__ == "__main__":
    main()

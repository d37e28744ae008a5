"""The server's rate of check-ins, and its memory under large rounds and crowds. All of it stays on loopback.

The load comes from this process, which shares the machine's cores with the server.
"""

import argparse
import asyncio
import contextlib
import gzip
import json
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from google.protobuf.message import Message

import fl_client
from benchmarks.measuring import print_heading, print_row
from fl_client.proto import checkin_pb2 as fcp

DIGITS = Path(__file__).parents[1] / "plans" / "digits"
CONNECTIONS = 16
_Message = TypeVar("_Message", bound=Message)


class Connection:
    """The least of HTTP. A general client would take more of the machine than the server does."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int) -> None:
        self._reader, self.writer, self._port = reader, writer, port

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection("127.0.0.1", port), port)

    async def send(self, method: str, path: str, gzipped: bytes = b"") -> bytes:
        lines = [f"{method} {path} HTTP/1.1", f"Host: localhost:{self._port}", f"Content-Length: {len(gzipped)}"]
        self.writer.writelines(["\r\n".join([*lines, "Content-Encoding: gzip", "", ""]).encode(), gzipped])
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        assert head.startswith(b"http/1.1 200"), head
        return await self._reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))

    async def post(self, path: str, message: Message, kind: type[_Message]) -> _Message:
        return kind.FromString(await self.send("POST", path, gzip.compress(message.SerializeToString(), 1)))

    async def check_in(self) -> fcp.Operation:
        """The three calls that a device makes to learn whether it has a task."""
        request = fcp.EligibilityEvalTaskRequest(eligibility_eval_task_capabilities={"supports_native_eets": True})
        reply = await self.post("/v1/eligibilityevaltasks/p:request", request, fcp.EligibilityEvalTaskResponse)
        offered = reply.eligibility_eval_task.population_eligibility_spec.inline_resource.data
        weights = [
            {"task_name": x.task_name, "weight": 1} for x in fcp.PopulationEligibilitySpec.FromString(offered).task_info
        ]
        await self.send("POST", f"/v1/populations/p/eligibilityevaltasks/{reply.session_id}:reportresult")
        asking = fcp.StartTaskAssignmentRequest(task_eligibility_info={"task_weights": weights})
        return await self.post(f"/v1/populations/p/taskassignments/{reply.session_id}:start", asking, fcp.Operation)

    async def contribute(self, gzipped_update: bytes) -> None:
        task = fcp.StartTaskAssignmentResponse.FromString((await self.check_in()).response.value).task_assignment
        await self.send("GET", urllib.parse.urlsplit(task.init_checkpoint.uri).path)
        client = f"/v1/aggregations/{task.aggregation_id}/clients/{task.authorization_token}"
        started = await self.post(f"{client}:startdataupload", fcp.StartAggregationDataUploadRequest(), fcp.Operation)
        name = fcp.StartAggregationDataUploadResponse.FromString(started.response.value).resource.resource_name
        await self.send("POST", f"/upload/v1/media/{name}", gzipped_update)
        await self.post(f"{client}:submit", fcp.SubmitAggregationResultRequest(resource_name=name), fcp.Status)


@contextlib.contextmanager
def server(folder: Path, clients_per_round: int) -> Iterator[tuple[int, int]]:
    """Yields its port and its process id."""
    with tempfile.TemporaryDirectory() as output:
        flags = ["--population=p", f"--clients-per-round={clients_per_round}", "--rounds=2", "--over-selection=1"]
        command = [sys.executable, "-m", "fl_client", "serve", str(folder / "server_plan.pb"), *flags]
        with subprocess.Popen(
            [*command, "--port=0", "--json", f"--output={output}"], stdout=subprocess.PIPE
        ) as process:
            assert process.stdout is not None
            try:
                yield int(json.loads(process.stdout.readline())["url"].rpartition(":")[2]), process.pid
            finally:
                process.kill()


def peak_megabytes(pid: int) -> str:
    kilobytes = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{int(kilobytes) / 1024:.0f} MB"


def run_devices(port: int, count: int, device: Callable[[Connection], Awaitable[object]]) -> float:
    """Each device has a connection of its own. Returns the seconds that all of them took."""
    turns = iter(range(count))

    async def one_after_another() -> None:
        for _ in turns:
            connection = await Connection.open(port)
            await device(connection)
            connection.writer.close()

    async def everyone() -> None:
        await asyncio.wait_for(asyncio.gather(*(one_after_another() for _ in range(CONNECTIONS))), 900)

    started = time.perf_counter()
    asyncio.run(everyone())
    return time.perf_counter() - started


def crowd(count: int) -> None:
    """The first crowd fills a round. The second finds it full, and each of its devices gets an operation to poll."""
    operations: list[fcp.Operation] = []

    async def wait(connection: Connection) -> None:
        operations.append(await connection.check_in())

    print_heading(f"{count:,} devices", "Check-ins a second", "Peak memory of the server")
    with server(DIGITS, count) as (port, pid):
        print_row("none yet", "", peak_megabytes(pid))
        print_row(
            "admitted to a round",
            f"{count / run_devices(port, count, Connection.check_in):.0f}",
            peak_megabytes(pid),
        )
        print_row("and as many waiting", f"{count / run_devices(port, count, wait):.0f}", peak_megabytes(pid))
        assert not any(operation.done for operation in operations)
        seconds = run_devices(port, count, lambda connection: connection.send("GET", f"/v1/{operations.pop().name}"))
        print(f"\nAll {count:,} waiting devices polled and got their answer within {seconds:.1f} s.")


def large_rounds(case: Path) -> None:
    run = fl_client.run_plan(case / "plan.pb", checkpoint=case / "checkpoint.ckp", examples=case / "examples.tfrecord")
    update = gzip.compress(run.update_bytes or b"", 1)
    print_heading(f"A round of `{case.name}`", "Updates a second", "Peak memory of the server")
    for count in (100, 1000):
        with server(case, count) as (port, pid):
            seconds = run_devices(port, count, lambda connection: connection.contribute(update))
            time.sleep(3)  # for the round to be applied
            print_row(f"{count:,} updates", f"{count / seconds:.1f}", peak_megabytes(pid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, required=True, help="a folder with cases/")
    kit = parser.parse_args().kit
    crowd(10_000)
    large_rounds(kit / "cases" / "android-cnn-train")


if __name__ == "__main__":
    main()

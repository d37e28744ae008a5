"""What it costs a device to mask a million values, and how soon it can stop. Needs the checkin extra.

Times are the CPU's, so other work on the machine changes them little. The target is 1.5 s for 100 neighbours, in
memory that does not grow with the neighbours, with under 200 ms between two chances to stop.
"""

import time
import tracemalloc
from collections.abc import Callable

import numpy as np

from benchmarks.measuring import print_heading, print_row
from fl_client.proto.secagg_pb2 import MaskedInputCollectionRequest
from fl_client.secagg import VectorSpec
from fl_client.secagg.client import SecAggClient
from fl_client.secagg.local import answer
from fl_client.secagg.server import SecAggServer
from fl_client.secagg.vectors import never_stop

LENGTH = 1_000_000
NEIGHBORS = (10, 100)
MODULI = {
    "2^32": 1 << 32,
    "2^21": 1 << 21,
    "2^62": 1 << 62,
    "10^9": 10**9,
    "2^31 + 1": (1 << 31) + 1,  # half of the samples are rejected, the most there can be
    "2^61 + 1": (1 << 61) + 1,
}


def ready_to_mask(spec: VectorSpec, neighbors: int, check_stop: Callable[[], None]) -> Callable[[], object]:
    """Takes a cohort through the exchange of keys, and returns one client's next step."""
    specs, size = {"update": spec}, neighbors + 1
    threshold = size // 2 + 1
    server = SecAggServer(specs, clients=size, threshold=threshold)
    clients = [SecAggClient(specs, max_neighbors=size, threshold=threshold, check_stop=check_stop) for _ in range(size)]
    for index, client in enumerate(clients):
        server.receive(index, client.advertise_keys())
    for index, request in server.close_step().items():
        server.receive(index, answer(clients[index], request, {}))
    middle = size // 2  # it adds half of its masks and subtracts the others
    shares = server.close_step()[middle]
    assert isinstance(shares, MaskedInputCollectionRequest)
    inputs = {"update": np.random.default_rng(0).integers(spec.modulus, size=spec.length)}
    return lambda: clients[middle].mask(shares, inputs)


def stretches(spec: VectorSpec, neighbors: int) -> list[float]:
    """The seconds of masking, cut at each call of `check_stop`."""
    times: list[float] = []
    mask = ready_to_mask(spec, neighbors, lambda: times.append(time.thread_time()))
    times[:] = [time.thread_time()]
    mask()
    return np.diff([*times, time.thread_time()]).tolist()


def peak_bytes(spec: VectorSpec, neighbors: int) -> int:
    """What Python and NumPy allocate while masking. The input and the protobuf's copy of the upload come on top."""
    mask = ready_to_mask(spec, neighbors, never_stop)
    tracemalloc.start()
    mask()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    print_heading("Modulus", "Neighbours", "Masking", "Longest without a chance to stop", "Peak memory")
    for label, modulus in MODULI.items():
        spec = VectorSpec(LENGTH, modulus)
        for neighbors in NEIGHBORS:
            seconds = stretches(spec, neighbors)
            megabytes = peak_bytes(spec, neighbors) / 1e6
            print_row(label, neighbors, f"{sum(seconds):.2f} s", f"{1000 * max(seconds):.0f} ms", f"{megabytes:.1f} MB")


if __name__ == "__main__":
    main()

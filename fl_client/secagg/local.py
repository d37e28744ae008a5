"""A whole cohort in one process."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from google.protobuf.message import Message

from fl_client.common.tensors import Tensor
from fl_client.proto import secagg_pb2 as pb
from fl_client.secagg.client import SecAggClient
from fl_client.secagg.server import SecAggServer
from fl_client.secagg.steps import Step
from fl_client.secagg.vectors import VectorSpec


class CohortResult(NamedTuple):
    """What the server learns."""

    sums: dict[str, Tensor]
    """Flat uint64 arrays, modulo each modulus."""
    included: frozenset[int]
    """The indices of the inputs that were summed."""


def run_cohort(
    specs: Mapping[str, VectorSpec],
    inputs: Sequence[Mapping[str, Tensor]],
    *,
    threshold: int,
    drops: Mapping[int, Step] = MappingProxyType({}),
) -> CohortResult:
    """Runs the protocol between a server and one client for each input.

    `drops` gives, for some clients, the first step that they do not answer. One that drops out at UNMASK is still in
    the sum. Raises CohortFailedError if too few are left, and SecAggError if an input does not fit `specs`.
    """
    server = SecAggServer(specs, clients=len(inputs), threshold=threshold)
    clients = [SecAggClient(specs, max_neighbors=len(inputs), threshold=threshold) for _ in inputs]
    requests: dict[int, Message] = {}
    while server.step is not Step.DONE:
        for index in sorted(server.awaited):
            if drops.get(index) is not server.step:
                server.receive(index, answer(clients[index], requests.get(index), inputs[index]))
        requests = server.close_step()
    return CohortResult(server.result(), server.included)


def answer(client: SecAggClient, request: Message | None, inputs: Mapping[str, Tensor]) -> Message:
    """A client's answer to a request of `SecAggServer.close_step`. The first step has no request."""
    match request:
        case pb.ShareKeysRequest():
            return client.share_keys(request)
        case pb.MaskedInputCollectionRequest():
            return client.mask(request, inputs)
        case pb.UnmaskingRequest():
            return client.unmask(request)
        case _:
            return client.advertise_keys()

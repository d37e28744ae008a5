"""A cohort that a test can stop at any step, to tamper with the messages."""

import numpy as np
from hypothesis import strategies as st

from fl_client.secagg import Step, VectorSpec
from fl_client.secagg.client import SecAggClient
from fl_client.secagg.local import answer
from fl_client.secagg.server import SecAggServer

STEPS = [Step.ADVERTISE_KEYS, Step.SHARE_KEYS, Step.MASKED_INPUT, Step.UNMASK]
SPECS = {"update": VectorSpec(5, 1000), "weight": VectorSpec(1, 1 << 32)}

moduli = st.integers(1, 62).flatmap(
    lambda bits: st.sampled_from([1 << bits, (1 << (bits - 1)) + 1]) | st.integers((1 << (bits - 1)) + 1, 1 << bits)
)


def random_inputs(specs, clients, seed=0):
    random = np.random.default_rng(seed)
    return [
        {name: random.integers(spec.modulus, size=spec.length) for name, spec in specs.items()} for _ in range(clients)
    ]


def exact_sums(specs, inputs, included):
    """In Python's integers, which cannot overflow."""
    return {
        name: (sum(inputs[client][name].astype(object) for client in included) % spec.modulus).tolist()
        for name, spec in specs.items()
    }


def as_lists(sums):
    return {name: values.tolist() for name, values in sums.items()}


class Cohort:
    def __init__(self, size=6, threshold=3, *, specs=SPECS, drops=None, **client_options):
        self.specs = specs
        self.drops = drops or {}
        self.inputs = random_inputs(specs, size)
        self.server = SecAggServer(specs, clients=size, threshold=threshold)
        self.clients = [
            SecAggClient(specs, max_neighbors=size, threshold=threshold, **client_options) for _ in range(size)
        ]
        self.requests = {}

    def answer(self, client):
        return answer(self.clients[client], self.requests.get(client), self.inputs[client])

    def run_to(self, step):
        while self.server.step is not step:
            for client in sorted(self.server.awaited):
                if self.drops.get(client) is not self.server.step:
                    self.server.receive(client, self.answer(client))
            self.requests = self.server.close_step()
        return self

    def sums(self):
        return as_lists(self.run_to(Step.DONE).server.result())

    def sums_of(self, included):
        return exact_sums(self.specs, self.inputs, included)

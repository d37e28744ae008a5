"""The test server's cohort for secure aggregation: the device under test is client 0, and it plays the rest."""

import attrs
import numpy as np

from fl_client.proto import secagg_pb2 as pb
from fl_client.secagg import Step, VectorSpec
from fl_client.secagg.client import SecAggClient
from fl_client.secagg.local import answer
from fl_client.secagg.server import SecAggServer
from tests.support.fcp_server import Task
from tests.support.paths import PLANS

SECURE = PLANS / "secure-aggregation"
_ANSWERS = {
    Step.ADVERTISE_KEYS: pb.AdvertiseKeys,
    Step.SHARE_KEYS: pb.ShareKeysResponse,
    Step.MASKED_INPUT: pb.MaskedInputCollectionResponse,
    Step.UNMASK: pb.UnmaskingResponse,
}


def secure_task(plan=None, **options):
    return Task(plan or (SECURE / "plan.pb").read_bytes(), **{"aggregation": 10, **options})


def without_a_checkpoint(plan):
    spec, router = plan.phase.tensorflow_spec, plan.phase.federated_compute
    del spec.target_node_names[:]
    del spec.input_tensor_specs[
        [each.name for each in spec.input_tensor_specs].index(router.output_filepath_tensor_name)
    ]
    router.ClearField("output_filepath_tensor_name")
    plan.ClearField("tflite_graph")


@attrs.define
class Cohort:
    """Each of the others has a 1 in every place."""

    lengths: dict
    size: int = 4
    threshold: int = 3
    moduli: dict = attrs.Factory(lambda self: dict.fromkeys(self.lengths, 1 << 40), takes_self=True)
    """As the device is told them."""
    announced: int = 0
    """The size that the device is told, if not the true one."""
    drops: dict = attrs.Factory(dict)
    """For some of the others, the first step that they do not answer."""
    changes: dict = attrs.Factory(dict)
    """For some steps, a function that alters the request with which the device is answered."""
    sums: dict | None = None
    _server: SecAggServer | None = None
    _others: dict = attrs.Factory(dict)
    _requests: dict = attrs.Factory(dict)

    def open(self):
        self._server, self._requests = None, {}

    def step(self, content):
        """Takes the device's serialized answer, and gives its next request."""
        if self._server is None:
            specs = {name: VectorSpec(length, self.moduli[name]) for name, length in self.lengths.items()}
            self._server = SecAggServer(specs, clients=self.size, threshold=self.threshold)
            self._others = {
                index: SecAggClient(specs, max_neighbors=self.size, threshold=self.threshold)
                for index in range(1, self.size)
            }
        server, step = self._server, self._server.step
        server.receive(0, _ANSWERS[step].FromString(content))
        ones = {name: np.ones(length, np.int64) for name, length in self.lengths.items()}
        for index in server.awaited:
            if self.drops.get(index) is not step:
                server.receive(index, answer(self._others[index], self._requests.get(index), ones))
        self._requests = server.close_step()
        if step is Step.UNMASK:
            self.sums = server.result()
            return None
        if step in self.changes:
            self.changes[step](self._requests[0])
        return self._requests[0].SerializeToString()

"""One round of a built plan, secure or not, on clients whose examples and honesty the test chooses."""

import attrs
import numpy as np

from fl_client import checkpoints, read_checkpoint, run_plan
from fl_client.secagg.vectors import check_inputs
from fl_client.server.coordinator import RoundPolicy, open_coordinator
from fl_client.server.results import RoundResult
from fl_client.server.rounds import Report
from fl_client.server.server_plan import load_server_plan
from tests.support.models import serialized


def unchanged(tensors):
    return tensors


@attrs.frozen
class Cohort:
    """A transport. `tamper` changes each plain update, or the sum of the secure ones."""

    clients: list
    tamper: object

    def carry(self, current):
        inputs = []
        for rows in self.clients:
            result = run_plan(current.plan.client, checkpoint=current.checkpoint, examples=serialized(rows))
            if result.message:
                current.receive(Report(result.outcome.name, result.message))
            elif current.plan.is_secure:
                inputs.append({name: tensor.values for name, tensor in result.secure_tensors.items()})
                check_inputs(current.vector_specs(1), inputs[-1])
            else:
                current.receive(Report("SUCCESS", update=checkpoints.encode(self.tamper(result.update))))
        if inputs:
            specs = current.vector_specs(len(inputs))
            sums = {name: sum(each[name] for each in inputs) % spec.modulus for name, spec in specs.items()}
            current.receive_sum(self.tamper({name: x.astype(np.uint64) for name, x in sums.items()}), len(inputs))


@attrs.frozen
class Finished:
    before: dict
    state: dict
    result: RoundResult

    @property
    def change(self):
        """Of all the model's weights, as one vector."""
        names = sorted(name for name in self.state if name.startswith("model/"))
        return np.hstack([(self.state[name].astype(float) - self.before[name]).ravel() for name in names])


def one_round(folder, clients, *, state=None, tamper=unchanged):
    """`state` replaces some of the first state's tensors."""
    plan = load_server_plan(folder / "server_plan.pb")
    before = read_checkpoint(folder / "server_state.ckp") | (state or {})
    with open_coordinator(plan, checkpoints.encode(before), RoundPolicy(rounds=1), output=None, settings={}) as server:
        server.run(Cohort(clients, tamper))
        return Finished(before, read_checkpoint(server.journal.state), server.journal.rounds[0])


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)

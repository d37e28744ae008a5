"""The loop over a round's batches. It carries only what a step changes; the step captures the rest."""

from typing import Any

import attrs

from fl_client.authoring.front_end import Adjustments, FrontEnd, State
from fl_client.authoring.frozen import FrozenWeights
from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.graphs.graph import Symbol
from fl_client.common.errors import InvalidArgumentError


@attrs.frozen
class LoopResult:
    final: State
    changed: list[str]
    """The variables that a step changes."""


def run_steps(
    front_end: FrontEnd,
    initial: State,
    batches: Dataset,
    frozen: FrozenWeights,
    proximal_mu: float,
    rate_factor: Symbol | None,
) -> LoopResult:
    anchors = {name: x for name, x in initial.variables.items() if proximal_mu and name in front_end.trainable}

    def body(state: State, batch: Any) -> State:
        embedded = frozen.read()
        # FedProx (Li et al., 2020) adds mu/2 * |w - w0|^2 to the loss. This is that term's gradient.
        pulls = {name: proximal_mu * (state.variables[name] - anchor) for name, anchor in anchors.items()}
        new = front_end.step(
            state._replace(variables=state.variables | embedded), batch, Adjustments(pulls, rate_factor)
        )
        if thawed := [name for name, x in embedded.items() if new.variables[name] is not x]:
            raise InvalidArgumentError(
                f"This plan changes {min(thawed)}, which the model marks as frozen. Leave `embed_frozen=` out."
            )
        return new._replace(variables=new.variables | {name: state.variables[name] for name in embedded})

    last = batches.reduce(initial, body)
    changed = [name for name, x in initial.variables.items() if last.variables[name] is not x]
    return LoopResult(front_end.final_state(last), changed)

"""The loop over a round's batches. It carries only what a step changes; the step captures the rest."""

from collections.abc import Mapping
from typing import Any

import attrs
import tensorflow as tf

from fl_client.authoring.front_end import Adjustments, FrontEnd, State
from fl_client.authoring.frozen import FrozenWeights
from fl_client.common.errors import InvalidArgumentError


@attrs.frozen
class LoopResult:
    final: State
    changed: list[str]
    """The variables that a step changes."""


def run_steps(
    front_end: FrontEnd, initial: State, batches: Any, frozen: FrozenWeights, proximal_mu: float, rate_factor: Any
) -> LoopResult:
    anchors = {name: x for name, x in initial.variables.items() if proximal_mu and name in front_end.trainable}

    def changes(state: State, batch: Any, anchors: Mapping[str, Any], rate_factor: Any) -> State:
        # FedProx (Li et al., 2020) adds mu/2 * |w - w0|^2 to the loss. This is that term's gradient.
        pulls = {name: proximal_mu * (state.variables[name] - anchor) for name, anchor in anchors.items()}
        new = front_end.step(state, batch, Adjustments(pulls, rate_factor))
        # Without its shape, TensorFlow would trace the loop again with unknown ones.
        tf.nest.map_structure(lambda after, before: after.set_shape(before.shape), new, state)
        return new._replace(variables={name: x for name, x in new.variables.items() if x is not state.variables[name]})

    # Only a trace tells what the step changes. The loop then calls that trace, since a second one would be slow.
    step = tf.function(changes, autograph=False).get_concrete_function(
        _specs(initial), batches.element_spec, _specs(anchors), _specs(rate_factor)
    )
    changed = [name for name in initial.variables if name in step.structured_outputs.variables]

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def body(state: State, batch: Any) -> State:
        embedded = {name: tf.cast(x, initial.variables[name].dtype) for name, x in frozen.read().items()}
        if thawed := embedded.keys() & state.variables.keys():
            raise InvalidArgumentError(
                f"This plan changes {min(thawed)}, which the model marks as frozen. "
                "Leave --embed-frozen (embed_frozen=) out."
            )
        variables = initial.variables | embedded | state.variables
        return step(state._replace(variables=variables), batch, anchors, rate_factor)

    last = batches.reduce(initial._replace(variables={name: initial.variables[name] for name in changed}), body)
    return LoopResult(front_end.final_state(last._replace(variables=initial.variables | last.variables)), changed)


def _specs(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda x: None if x is None else tf.TensorSpec(x.shape, x.dtype), tensors)

"""Builds the files of a plan from a front end and a recipe, and checks the plan."""

import functools
import logging
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from fl_client import checkpoints
from fl_client.authoring import totals
from fl_client.authoring.checking import Candidate, Check, Reference
from fl_client.authoring.client_graph import ClientGraph, client_graph
from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.evaluation import evaluate
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.inference import describe_model
from fl_client.authoring.inference_check import check_inference
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.server_graphs import first_state, server_plan
from fl_client.common import progress
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.plan.embedded import serialize_plan
from fl_client.plan.update_names import SECURE_PREFIX
from fl_client.result import RunResult
from fl_client.runtime.kernels import decoding, pretrained
from fl_client.runtime.resolver import Support

_log = logging.getLogger(__name__)
_OPS_OF_EXTRAS = {"images": decoding.OPS | {pretrained.PREPARE_PICTURES}, "text": {pretrained.TOKENIZE_TEXT}}


@attrs.frozen
class Built:
    files: dict[str, bytes]
    unsupported_ops: tuple[str, ...]
    has_tflite: bool
    checked: bool
    can_predict: bool


def build(front_end: FrontEnd, reference_for: Callable[[Mapping[str, Tensor]], Reference], recipe: Recipe) -> Built:
    """`reference_for` takes the weights that the plan computes with in place of the model's own."""
    progress.step("Making the plan's graph")
    client = client_graph(front_end, recipe)
    plan, tflite_fault = front_end.client_plan(client.graph, client.phase)
    reference = reference_for(client.frozen.values() if recipe.frozen_dtype == "int8" else {})
    step = recipe.clip_norm / client.quantizer.steps_per_norm if client.quantizer and recipe.clip_norm else 0.0
    read_update = functools.partial(_update, front_end, client, recipe)
    check = Check(reference, recipe, client.checkpoint, read_update, front_end.label_texts, step)
    model = plan.phase.tensorflow_spec.model
    model.CopyFrom(describe_model(front_end, client, recipe))

    progress.step("Checking the plan against %s", reference.name)
    candidate = Candidate(serialize_plan(plan))
    verdict = check.verdict(candidate)
    if verdict.fault and plan.tflite_graph:
        tflite_fault = f"its graph is wrong: {verdict.fault}"
        plan.ClearField("tflite_graph")
        candidate = Candidate(serialize_plan(plan))
        verdict = check.verdict(candidate)
    if verdict.fault:
        raise InvalidArgumentError(
            f"The plan does not compute what {reference.name} does, so it was not written: {verdict.fault}. "
            "Replace the layer, loss or metric behind that, and please report the model as a fault of fl-client."
        )
    content, unsupported = candidate.content, _needing_tensorflow(candidate.supports)
    if model.HasField("inference"):
        outcome = check_inference(candidate, client.checkpoint, check, reference, recipe)
        if outcome.fault:
            model.ClearField("inference")
            model.why_no_inference = outcome.fault
            content = serialize_plan(plan)
        elif outcome.skipped and not verdict.skipped:
            _log.warning("The plan's predictions were not compared with %s's: %s", reference.name, outcome.skipped)
        if not unsupported and (lacking := _needing_tensorflow(outcome.supports)):
            _log.warning("A device without TensorFlow cannot predict, for lack of these ops: %s.", ", ".join(lacking))
    if not model.HasField("inference"):
        _log.warning("The plan runs, but a device cannot predict with it. %s", model.why_no_inference)
    if tflite_fault:
        _log.warning(
            "The plan has its GraphDef alone, which fl-client runs but a TFLite-only client does not, because "
            "TensorFlow's converter failed on this model: %s.",
            tflite_fault,
        )
    if verdict.skipped:
        _log.warning("The check against %s was skipped: %s", reference.name, verdict.skipped)
    for extra, its_ops in _OPS_OF_EXTRAS.items():
        if used := sorted(op for op in candidate.supports if op in its_ops):
            _log.warning("The plan uses %s, so a device needs the %s extra.", ", ".join(used), extra)
    if unsupported:
        _log.warning("A device without TensorFlow cannot run these ops of the plan: %s.", ", ".join(unsupported))
    progress.step("Making the server's plan")
    files = {
        "plan.pb": content,
        "checkpoint.ckp": checkpoints.encode(client.checkpoint),
        "server_plan.pb": serialize_plan(server_plan(front_end, client, plan, recipe)),
        "server_state.ckp": checkpoints.encode(first_state(front_end, client, recipe)),
    }
    return Built(
        files,
        unsupported,
        has_tflite=bool(plan.tflite_graph),
        checked=not verdict.skipped,
        can_predict=model.HasField("inference"),
    )


def _needing_tensorflow(supports: Mapping[str, Support]) -> tuple[str, ...]:
    lacking = (op for op, support in supports.items() if support not in (Support.NATIVE, Support.LITERT))
    return tuple(op for op in lacking if not any(op in each for each in _OPS_OF_EXTRAS.values()))


def _update(front_end: FrontEnd, client: ClientGraph, recipe: Recipe, result: RunResult) -> dict[str, Tensor]:
    """One client's deltas and metrics. Under secure aggregation, they are those of a round with no other client."""
    if (quantizer := client.quantizer) is None:
        return result.update
    vectors = {
        name.removeprefix(SECURE_PREFIX).removesuffix(":0"): tensor.values.reshape(tensor.shape).astype(np.int64)
        for name, tensor in result.secure_tensors.items()
    }

    def decode(sums: Mapping[str, Symbol]) -> dict[str, Symbol]:
        aggregate = quantizer.decode(sums, ops.constant(float(recipe.clip_norm or 0)))
        return aggregate | totals.to_report(aggregate, front_end, recipe)

    return evaluate(decode, vectors)

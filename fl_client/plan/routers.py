"""IO routers: which tensors get the run's paths, and what the fetched tensors mean."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs
import numpy as np
from google.protobuf.message import DecodeError

from fl_client.common.errors import ComputationError, DeclinedError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING, Shape, Tensor, describe, shape_from_proto, string_scalar, tensor_from_proto
from fl_client.plan.loading import Plan
from fl_client.plan.workspace import INPUT_CHECKPOINT, OUTPUT_CHECKPOINT, OUTPUT_DIRECTORY, Workspace
from fl_client.proto import plan_pb2

LocalInputs: TypeAlias = PathLike | Mapping[str, PathLike] | None

_SECURE_BIT_WIDTHS = {"int8": 7, "uint8": 8, "int16": 15, "uint16": 16, "int32": 31, "int64": 62}


@attrs.frozen(eq=False)
class SecureTensor:
    """An output meant for secure aggregation. It is no part of the update, and must not be sent in the clear."""

    values: Tensor
    """Flat, and not checked against the bit width."""
    shape: Shape
    bit_width: int


@attrs.frozen
class Eligibility:
    """An eligibility plan's verdict: the weight of each task, where 0 means not eligible."""

    version: int
    task_weights: dict[str, float]


def input_checkpoint_feed(plan: Plan) -> str:
    """The tensor that gets the input checkpoint's path; empty if the plan takes none."""
    federated, eligibility = plan.phase.federated_compute, plan.phase.federated_compute_eligibility
    return federated.input_filepath_tensor_name or eligibility.input_filepath_tensor_name


def feeds_for(plan: Plan, workspace: Workspace, token: bytes, inputs: LocalInputs, limits: Limits) -> dict[str, Tensor]:
    spec = plan.phase.tensorflow_spec
    paths = {
        input_checkpoint_feed(plan): INPUT_CHECKPOINT,
        plan.phase.federated_compute.output_filepath_tensor_name: OUTPUT_CHECKPOINT,
        **(_local_paths(plan.phase.local_compute, workspace, inputs) if plan.kind == "local" else {}),
    }
    feeds = {name: string_scalar(bytes(path)) for name, path in paths.items()}
    feeds[spec.dataset_token_tensor_name] = string_scalar(token)
    feeds |= {name: constant_input(plan, name, limits) for name in spec.constant_inputs}
    return {name: tensor for name, tensor in feeds.items() if name}


def constant_input(plan: Plan, name: str, limits: Limits) -> Tensor:
    if name in plan.embedded:
        return plan.embedded[name]
    return tensor_from_proto(plan.phase.tensorflow_spec.constant_inputs[name], limits)


def _local_paths(router: plan_pb2.LocalComputeIORouter, workspace: Workspace, inputs: LocalInputs) -> dict[str, Path]:
    tensor_names = router.multiple_input_resources.input_resource_tensor_name_map
    given: dict[str, PathLike] = {}
    if router.input_dir_tensor_name:
        if inputs is None or isinstance(inputs, Mapping) or not Path(inputs).is_dir():
            raise InvalidArgumentError("The plan reads a directory. Name one: `inputs=DIR`.")
        given[router.input_dir_tensor_name] = inputs
    elif tensor_names:
        if not isinstance(inputs, Mapping) or set(inputs) != set(tensor_names):
            raise InvalidArgumentError(
                f"The plan reads exactly the resources {sorted(tensor_names)}. Give each: `inputs={{NAME: PATH}}`."
            )
        given = {tensor_names[name]: path for name, path in inputs.items()}
    elif inputs:
        raise InvalidArgumentError("The plan reads no input files. Leave them out.")
    if missing := [os.fspath(path) for path in given.values() if not Path(path).exists()]:
        raise InvalidArgumentError(f"Input {missing[0]} does not exist.")
    paths = {name: workspace.allow_reading(Path(path)) for name, path in given.items()}
    return {**paths, router.output_dir_tensor_name: OUTPUT_DIRECTORY}


def secure_tensors(plan: Plan, fetched: Sequence[Tensor]) -> dict[str, SecureTensor]:
    results = {}
    for spec, tensor in zip(plan.phase.tensorflow_spec.output_tensor_specs, fetched, strict=False):
        if tensor.dtype.name not in _SECURE_BIT_WIDTHS:
            raise ComputationError(
                f"Output {spec.name!r} is {describe(tensor.dtype, tensor.shape)}, but secure aggregation takes "
                f"only {', '.join(_SECURE_BIT_WIDTHS)}. Quantize it in the plan."
            )
        declared = shape_from_proto(spec.shape)
        usable = declared is not None and min(declared, default=0) >= 0 and np.prod(declared) == tensor.size
        shape = declared if declared is not None and usable else tensor.shape
        results[spec.name] = SecureTensor(tensor.flatten(), shape, _SECURE_BIT_WIDTHS[tensor.dtype.name])
    return results


def eligibility_info(fetched: Sequence[Tensor]) -> plan_pb2.TaskEligibilityInfo:
    try:
        if len(fetched) == 1 and fetched[0].dtype == STRING and fetched[0].size == 1:
            return plan_pb2.TaskEligibilityInfo.FromString(fetched[0].item())
    except DecodeError:
        pass
    raise InvalidArgumentError(
        "An eligibility plan must give one string, a serialized TaskEligibilityInfo. Rebuild it."
    )


def is_secure(plan: Plan) -> bool:
    """Whether the plan has outputs that may leave the device only through secure aggregation."""
    aggregations = plan.phase.federated_compute.aggregations or plan.phase.federated_example_query.aggregations
    return any(each.HasField("secure_aggregation") for each in aggregations.values())


def has_clear_output(plan: Plan) -> bool:
    """Whether the plan's upload has a checkpoint that the server can read. A secure plan's may have one too."""
    return not is_secure(plan) or bool(plan.phase.federated_compute.output_filepath_tensor_name)


def check_for_upload(plan: Plan, *, securely: bool = False) -> None:
    """Before a server's plan is run: its result must be an update, and suit the way in which it would be sent."""
    if plan.kind not in ("federated", "example_query"):
        raise InvalidArgumentError(f"The server sent a plan of the kind {plan.kind} as a task. Tell its operator.")
    if is_secure(plan) and not securely:
        raise DeclinedError(
            "The plan has outputs for secure aggregation, but the server would take them in the clear. "
            "Nothing is uploaded. Run the plan from a server with secure aggregation, such as `serve()`."
        )
    if securely and not (
        plan.phase.tensorflow_spec.output_tensor_specs or plan.phase.example_query_spec.groups.is_secure
    ):
        raise DeclinedError(
            "The task promises secure aggregation, but its plan has no outputs for it, so all would go in the clear. "
            "Nothing is uploaded. Tell the server's operator."
        )

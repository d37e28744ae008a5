"""Checks that a plan's spec agrees with its IO router, and that it asks for nothing that we would ignore."""

import collections
from collections.abc import Collection

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits
from fl_client.common.proto_fields import unsupported_fields
from fl_client.common.tensors import MAX_RANK, tensor_from_proto
from fl_client.plan import groups
from fl_client.proto import plan_pb2

_REFUSED_FIELDS = ("privacy_id_config", "min_sep_policy_current_index")
# A graph's spec only names tensors, and Android's plans extend it. A selector is for the store to judge.
_SKIPPED_FIELDS = ("tensorflow_spec", "example_selector")


def invalid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"The plan is invalid: {problem}. Rebuild it, or tell its author.")


def undecodable(name: str, error: ValueError) -> InvalidArgumentError:
    return invalid(f"constant input {name!r} cannot be decoded ({error})")


def validate(plan: plan_pb2.ClientOnlyPlan, limits: Limits) -> str:
    """Returns the name of the plan's router."""
    _refuse_restrictions(plan)
    phase = plan.phase
    spec, router = phase.WhichOneof("spec"), phase.WhichOneof("router")
    if spec is None or router is None:
        raise invalid(f"its client phase has no {'IO router' if spec else 'spec'}")
    if (spec == "example_query_spec") != (router == "federated_example_query"):
        raise invalid(f"its {spec} does not go with its {router} router")
    if spec == "example_query_spec":
        _validate_example_queries(phase.example_query_spec, phase.federated_example_query)
    else:
        _validate_graph_spec(phase, router, limits)
        if not (plan.graph or plan.tflite_graph):
            raise invalid("it has neither a TFLite graph nor a GraphDef")
    return router


def _refuse_restrictions(plan: plan_pb2.ClientOnlyPlan) -> None:
    parts = (plan.phase, plan.client_persisted_data)
    fields = [field for part in parts for field in unsupported_fields(part, _REFUSED_FIELDS, _SKIPPED_FIELDS)]
    if fields:
        raise InvalidArgumentError(
            f"The plan sets {fields[0]}, which fl-client cannot honour and which may restrict what the device sends. "
            "Ask its author for a plan without it."
        )


def _validate_graph_spec(phase: plan_pb2.ClientPhase, router: str, limits: Limits) -> None:
    spec = phase.tensorflow_spec
    outputs = [output.name for output in spec.output_tensor_specs]
    if router == "federated_compute":
        federated = phase.federated_compute
        for name in outputs:
            if name not in federated.aggregations or not federated.aggregations[name].HasField("secure_aggregation"):
                raise invalid(f"output {name!r} is not mapped to secure aggregation")
        feeds, fetches = [federated.input_filepath_tensor_name, federated.output_filepath_tensor_name], outputs
    elif router == "federated_compute_eligibility":
        eligibility = phase.federated_compute_eligibility
        feeds, fetches = [eligibility.input_filepath_tensor_name], [eligibility.task_eligibility_info_tensor_name]
    else:
        local = phase.local_compute
        resources = local.multiple_input_resources.input_resource_tensor_name_map.values()
        feeds, fetches = [local.output_dir_tensor_name, local.input_dir_tensor_name, *resources], []
    feeds = list(filter(None, feeds))
    _require_same("input", [tensor.name for tensor in spec.input_tensor_specs], feeds)
    _require_same("output", outputs, fetches)

    every_feed = [*feeds, *spec.constant_inputs, *filter(None, [spec.dataset_token_tensor_name])]
    if repeated := sorted(name for name, count in collections.Counter(every_feed).items() if count > 1):
        raise invalid(f"tensor {repeated[0]!r} is fed twice")
    if any(len(tensor.shape.dimensions) > MAX_RANK for tensor in spec.output_tensor_specs):
        raise invalid(f"an output has more than {MAX_RANK} dimensions")
    for name, proto in spec.constant_inputs.items():
        try:
            tensor_from_proto(proto, limits)
        except ValueError as error:
            raise undecodable(name, error) from error


def _require_same(direction: str, in_spec: Collection[str], in_router: Collection[str]) -> None:
    if sorted(in_spec) != sorted(set(in_router)):
        raise invalid(f"its {direction}_tensor_specs are {sorted(in_spec)}, but its router names {sorted(in_router)}")


def aggregation_protocol(router: plan_pb2.FederatedExampleQueryIORouter) -> str:
    """The one protocol of an example-query plan's outputs."""
    protocols = {aggregation.WhichOneof("protocol") or "none" for aggregation in router.aggregations.values()}
    if len(protocols) != 1 or not protocols.isdisjoint({"none", "secure_aggregation"}):
        raise invalid("its outputs must all use TF v1 checkpoint aggregation, or all use FCv1")
    return protocols.pop()


def _validate_groups(spec: plan_pb2.ExampleQuerySpec, router: plan_pb2.FederatedExampleQueryIORouter) -> None:
    grouping, types = groups.Grouping(spec.groups), plan_pb2.ExampleQuerySpec.OutputVectorSpec
    if len(spec.example_queries) != 1:
        raise invalid("a grouped query must be its only one")
    allowed: dict[str, Collection[int | None]] = {}
    for key in spec.groups.keys:
        own = [types.STRING] if key.texts else [types.INT64] if key.integers else [types.STRING, types.INT64]
        allowed |= {key.name: own, key.name + groups.KIND: [types.INT32]}
    for each in spec.groups.sums:
        allowed |= {each.name: [types.INT64, types.DOUBLE], each.name + groups.PRESENT: [types.INT64]}
        allowed[each.name + groups.REAL] = [types.DOUBLE, None]
    found = {name: vector.data_type for name, vector in spec.example_queries[0].output_vector_specs.items()}
    if unfit := [name for name in (*allowed, *found) if found.get(name) not in allowed.get(name, ())]:
        raise invalid(f"output {unfit[0]!r} does not fit its grouped query")
    masked = {name for name, config in router.aggregations.items() if config.HasField("secure_aggregation")}
    if spec.groups.is_secure and not masked == set(router.aggregations) == set(grouping.largest_inputs):
        raise invalid("its grouped query's vectors are not those that are mapped to secure aggregation")


def _validate_example_queries(spec: plan_pb2.ExampleQuerySpec, router: plan_pb2.FederatedExampleQueryIORouter) -> None:
    if spec.HasField("groups"):
        _validate_groups(spec, router)
    is_secure = spec.groups.is_secure
    uses_fcv1 = not is_secure and aggregation_protocol(router) == "federated_compute_checkpoint_aggregation"
    seen: set[str] = set()
    for query in spec.example_queries:
        direct = query.direct_output_tensor_name
        if bool(direct) == bool(query.output_vector_specs):
            raise invalid("each example query needs either output vectors or a direct output")
        if direct and not uses_fcv1:
            raise invalid(f"direct output {direct!r} needs FCv1 aggregation")
        for name, vector in query.output_vector_specs.items():
            if vector.data_type not in range(vector.INT32, vector.STRING + 1):
                raise invalid(f"output {name!r} has no data type")
            if uses_fcv1 and vector.data_type == vector.BOOL:
                raise invalid(f"output {name!r} is bool, which FCv1 cannot hold")
        for name in [direct] if direct else query.output_vector_specs:
            if name not in router.aggregations and not is_secure:
                raise invalid(f"output {name!r} has no aggregation")
            if name in seen:
                raise invalid(f"two queries write output {name!r}")
            seen.add(name)

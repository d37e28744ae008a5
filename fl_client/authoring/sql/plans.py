"""Writes a query as FCP's example-query plan, with FedSQL's criteria and TensorFlow Federated's intrinsics."""

from collections.abc import Mapping

from fl_client.common.tensors import INT64, DType, dtype_number, shape_to_proto
from fl_client.datasets.features import VECTOR_TYPES
from fl_client.datasets.selectors import FEDSQL_CRITERIA
from fl_client.plan.groups import Grouping
from fl_client.plan.update_names import DP_GROUP_BY, DP_SUM, GROUP_BY, SUM
from fl_client.proto import plan_pb2, tensor_pb2
from fl_client.proto.criteria_pb2 import SelectionCriteria

_Vector = plan_pb2.ExampleQuerySpec.OutputVectorSpec


def full_plan(
    sql: str, keys: Mapping[str, str], sums: Mapping[str, str], spec: plan_pb2.GroupSpec, collection: str
) -> plan_pb2.Plan:
    """`keys` and `sums` give the data type of each of the SQL's columns."""
    plan = plan_pb2.Plan(groups=spec)
    phase = plan.phase.add()
    _fill_client_phase(phase.client_phase, sql, {**keys, **sums}, spec, collection)
    if spec.is_secure:
        grouping = Grouping(spec)
        for name in grouping.largest_inputs:
            vector, bound = _tensor(name, INT64, len(grouping.known)), _tensor(f"{name}/max_input", INT64)
            phase.server_phase_v2.aggregations.add(
                intrinsic_uri="federated_secure_sum",
                intrinsic_args=[{"input_tensor": vector}, {"state_tensor": bound}],
                output_tensors=[vector],
            )
        return plan
    config = phase.server_phase_v2.aggregations.add(intrinsic_uri=DP_GROUP_BY if spec.epsilon else GROUP_BY)
    for name, kind in {**keys, **sums}.items():
        column = _tensor(name, VECTOR_TYPES[_Vector.DataType.Value(kind)][1], -1)
        owner = config if name in keys else config.inner_aggregations.add(intrinsic_uri=DP_SUM if spec.epsilon else SUM)
        owner.intrinsic_args.add(input_tensor=column)
        owner.output_tensors.append(column)
    return plan


def _tensor(name: str, dtype: DType, *shape: int) -> tensor_pb2.TensorSpec:
    return tensor_pb2.TensorSpec(name=name, dtype=dtype_number(dtype), shape=shape_to_proto(shape))


def _fill_client_phase(
    phase: plan_pb2.ClientPhase, sql: str, columns: Mapping[str, str], spec: plan_pb2.GroupSpec, collection: str
) -> None:
    declared = [{"name": name, "type": kind} for name, kind in columns.items()]
    criteria = SelectionCriteria(client_query={"sql_dialect": "SQLITE", "raw_sql": sql, "output_columns": declared})
    query = phase.example_query_spec.example_queries.add()
    query.example_selector.collection_uri = collection
    query.example_selector.criteria.type_url = f"type.googleapis.com/{FEDSQL_CRITERIA}"
    query.example_selector.criteria.value = criteria.SerializeToString()
    for name, kind in columns.items():
        query.output_vector_specs[name].CopyFrom(_Vector(vector_name=name, data_type=kind))
    grouping, aggregations = Grouping(spec), phase.federated_example_query.aggregations
    for name in grouping.largest_inputs if spec.is_secure else columns:
        config = aggregations[name]
        (config.secure_aggregation if spec.is_secure else config.tf_v1_checkpoint_aggregation).SetInParent()
    # Without rules for the device to keep, its plan has only FCP's own fields.
    has_bounds = spec.max_groups or any(each.max_value for each in spec.sums)
    if has_bounds or spec.period_seconds or (spec.keys and grouping.known):
        phase.example_query_spec.groups.CopyFrom(spec)

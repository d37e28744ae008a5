"""Explains a plan or a checkpoint as plain data, ready for JSON."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from fl_client import checkpoints
from fl_client.checkpoints.stored import StoredCheckpoint
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.files import PathLike, reason
from fl_client.common.limits import Limits
from fl_client.common.tensors import INT64, STRING, DType, Shape, dtype_from_number, dtype_name, shape_from_proto
from fl_client.consent.counting import has_sql
from fl_client.consent.raw_rows import why_raw
from fl_client.datasets.features import VECTOR_TYPES, FeatureSpec
from fl_client.engines import example_query
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.options import RunOptions
from fl_client.plan.groups import Grouping
from fl_client.plan.loading import Plan, parse_plan
from fl_client.plan.routers import has_clear_output
from fl_client.prediction.graph import InferenceGraph
from fl_client.proto.criteria_pb2 import SelectionCriteria
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.runtime import resolver
from fl_client.runtime.analysis import CheckpointTensor
from fl_client.runtime.ir import Graph
from fl_client.runtime.kernels import pretrained


def inspect_file(path: PathLike, limits: Limits) -> dict[str, Any]:
    try:
        content = limits.view(Path(path), "checkpoint_bytes", os.fspath(path), InvalidArgumentError)
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {os.fspath(path)}: {reason(error)}.") from error
    if format := checkpoints.detect_format(content):
        types = StoredCheckpoint(content, os.fspath(path)).verified().types()
        listed = [_tensor(name, dtype, shape) for name, (dtype, shape) in types.items()]
        return {"type": "checkpoint", "format": format, "tensors": listed}
    return inspect_plan(parse_plan(content, os.fspath(path), limits), limits)


def inspect_plan(plan: Plan, limits: Limits) -> dict[str, Any]:
    if plan.kind == "example_query":
        details = _queries(plan)
        selectors = [query.example_selector for query in plan.phase.example_query_spec.example_queries]
    else:
        graph = ClientGraph.of(plan, RunOptions(limits=limits))
        details, selectors = _graph(graph), _constant_selectors(graph.subgraph.graph)
    return {
        "type": "plan",
        "kind": plan.kind,
        "sha256": plan.sha256,
        "format": "Plan" if plan.has_server_part else "ClientOnlyPlan",
        "graphs": [name for name, graph in (("tflite", plan.tflite_graph), ("graphdef", plan.graph_def)) if graph],
        **details,
        "embedded": [_tensor(name, tensor.dtype, tensor.shape) for name, tensor in sorted(plan.embedded.items())],
        "embedded_bytes": sum(tensor.nbytes for tensor in plan.embedded.values()),
        "sql": list(dict.fromkeys(sql for selector in selectors for sql in _sql_in(selector))),
        "raw_rows": why_raw(plan),
        "grouped": _grouped(plan),
        "sends": _sends(plan, details),
        **_prediction(plan, limits),
    }


def _prediction(plan: Plan, limits: Limits) -> dict[str, Any]:
    """Whether the plan can predict on this device and, if it has an inference graph, from what and into what."""
    try:
        graph = InferenceGraph.of(plan, RunOptions(limits=limits))
    except FlClientError as error:
        return {"can_predict": False, "why_no_prediction": str(error), "predicts_from": [], "predicts": []}
    outputs = [
        _tensor(x.name or "output", x.dtype, x.shape) | {"classes": list(x.classes.names) if x.classes else []}
        for x in graph.outputs
    ]
    obstacle = graph.obstacle()
    return {
        "can_predict": obstacle is None,
        "why_no_prediction": obstacle,
        "predicts_from": list(map(_feature, graph.features)),
        "predicts": outputs,
    }


def _grouped(plan: Plan) -> dict[str, Any] | None:
    """For a query that sends aggregates, the rules that the device keeps. None for any other plan."""
    if plan.kind != "example_query" or why_raw(plan):
        return None
    spec = plan.phase.example_query_spec.groups
    return {
        "max_groups": spec.max_groups or None,
        "max_values": {each.name: each.max_value for each in spec.sums if each.max_value},
        "known_keys": max((len(key.texts or key.integers) for key in spec.keys), default=0) or None,
        "period_seconds": spec.period_seconds or None,
    }


def _sends(plan: Plan, details: dict[str, Any]) -> list[dict[str, Any]]:
    """What would leave the device, and how."""
    if plan.kind == "local":
        return []
    if plan.kind == "eligibility":
        return [{**tensor, "how": "clear"} for tensor in details["outputs"]]
    saves = details["saves"] if has_clear_output(plan) else []
    return [*({**x, "how": "secure_aggregation"} for x in details["outputs"]), *({**x, "how": "clear"} for x in saves)]


def _constant_selectors(main: Graph) -> list[ExampleSelector]:
    selectors, graphs = [], [main]
    for graph in graphs:  # it grows, by the functions that each graph calls
        for node in graph.nodes:
            graphs += [callee for callee in node.callees() if callee not in graphs]
            if node.op == "ExternalDataset" and node.inputs and (constant := node.inputs[-1].constant) is not None:
                with contextlib.suppress(TypeError, ValueError, DecodeError):  # it is for the engine to report
                    selectors.append(ExampleSelector.FromString(constant.item()))
    return selectors


def _sql_in(selector: ExampleSelector) -> list[str]:
    """Also SQL that our own stores would refuse, since an app's factory may run it."""
    try:
        criteria = SelectionCriteria.FromString(selector.criteria.value if has_sql(selector) else b"")
    except DecodeError:
        return []
    named = [query for _, query in sorted(criteria.client_queries.sql_queries.items())]
    return [query.raw_sql for query in (criteria.client_query, *named) if query.raw_sql]


def _graph(graph: ClientGraph) -> dict[str, Any]:
    analysis, supports = graph.subgraph.analysis, graph.choice.engine.survey(graph.subgraph.graph)
    outputs = graph.plan.phase.tensorflow_spec.output_tensor_specs
    return {
        "engine": graph.choice.engine.name,
        "collections": analysis.collections,
        "features": list(map(_feature, analysis.features)),
        "restores": _checkpoint_tensors(analysis.restored),
        "saves": _checkpoint_tensors(analysis.saved),
        "outputs": [_tensor(spec.name, _spec_dtype(spec.dtype), shape_from_proto(spec.shape)) for spec in outputs],
        "ops": [{"name": op, "can_run": support.can_run, "kernel": support.value} for op, support in supports.items()],
        "own_ops": sorted(pretrained.OPS & supports.keys()),
        "can_run": all(support.can_run for support in supports.values()),
        "install": resolver.install_command(supports.values()),
    }


def _queries(plan: Plan) -> dict[str, Any]:
    queries = plan.phase.example_query_spec.example_queries
    saves = []
    for query in queries:
        dtypes = {name: VECTOR_TYPES[spec.data_type][1] for name, spec in sorted(query.output_vector_specs.items())}
        saves += [
            _tensor(name, dtype, (-1,)) for name, dtype in (dtypes or {query.direct_output_tensor_name: STRING}).items()
        ]
    outputs = []
    if (spec := plan.phase.example_query_spec.groups).is_secure:
        grouping = Grouping(spec)
        saves, outputs = [], [_tensor(name, INT64, (len(grouping.known),)) for name in grouping.largest_inputs]
    return {
        "engine": example_query.NAME,
        "collections": list(dict.fromkeys(query.example_selector.collection_uri for query in queries)),
        **{key: [] for key in ("features", "restores", "ops", "own_ops")},
        "outputs": outputs,
        "saves": saves,
        "can_run": True,
        "install": None,
    }


def _spec_dtype(number: int) -> DType | None:
    try:
        return dtype_from_number(number)
    except ValueError:
        return None


def _tensor(name: str, dtype: DType | None, shape: Shape | None) -> dict[str, Any]:
    return {"name": name, "dtype": dtype_name(dtype), "shape": None if shape is None else list(shape)}


def _checkpoint_tensors(tensors: Iterable[CheckpointTensor]) -> list[dict[str, Any]]:
    return list({tensor.name: _tensor(tensor.name, tensor.dtype, tensor.shape) for tensor in tensors}.values())


def _feature(feature: FeatureSpec) -> dict[str, Any]:
    return {
        **_tensor(feature.name, feature.dtype, feature.shape),
        "layout": feature.layout,
        "required": feature.required,
        "collections": sorted(feature.collections),
    }

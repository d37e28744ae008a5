"""Reads a plan's `fedsql_group_by`, and refuses what the grouped aggregator would not do as the plan says."""

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import STRING
from fl_client.plan.groups import DEVICES, Grouping
from fl_client.plan.update_names import DP_GROUP_BY, DP_SUM, GROUP_BY, SUM
from fl_client.proto import plan_pb2
from fl_client.runtime.analysis import CheckpointTensor
from fl_client.server.aggregation import declared
from fl_client.server.grouped.noise import Calibration
from fl_client.server.results import ERROR


@attrs.frozen
class Query:
    grouping: Grouping
    inputs: list[CheckpointTensor]
    """What is read of an update. Nothing, under secure aggregation."""
    labels: list[str]
    """Of the keys, and then the sums."""
    noise: Calibration | None

    @property
    def keys(self) -> list[str]:
        return self.labels[: len(self.grouping.spec.keys)]

    @property
    def errors(self) -> dict[str, str]:
        """For each number of the answer, the name that the column of its errors has, if there is noise."""
        return {name: name + ERROR for name in (*self.labels[len(self.keys) :], DEVICES)}

    @property
    def columns(self) -> list[str]:
        return [*self.labels, DEVICES, *(self.errors.values() if self.noise else ())]

    @property
    def caveats(self) -> str:
        """What a reader of the answer should know."""
        sentences = []
        if (least := self.grouping.spec.min_devices) > 1:
            sentences.append(f"Groups with fewer than {least:,} devices are left out.")
        if self.noise and self.noise.threshold:
            sentences.append(f"A group shows only if its noisy count of devices reaches {self.noise.threshold:,.1f}.")
        if self.noise:
            sentences.append("The noise is within the error 95 times in 100.")
        return " ".join(sentences)


def find_query(plan: plan_pb2.Plan, label: str) -> Query | None:
    def refusal(problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{label} cannot be aggregated: it has {problem}. Rebuild it with `build_query()`.")

    configs, spec = plan.phase[0].server_phase_v2.aggregations, plan.groups
    is_ours = plan.HasField("groups")
    if not is_ours and not any(config.intrinsic_uri == GROUP_BY for config in configs):
        return None
    if plan.server_graph_prepare_bytes.value or plan.server_graph_result_bytes.value:
        raise refusal(f"server graphs around its {GROUP_BY}")
    labels = [column.name for column in spec.keys] + [column.name for column in spec.sums]
    inputs: list[CheckpointTensor] = []
    if not spec.is_secure:
        outer, inner = (DP_GROUP_BY, DP_SUM) if spec.epsilon else (GROUP_BY, SUM)
        if [config.intrinsic_uri for config in configs] != [outer]:
            raise refusal(f"other aggregations than one {outer}")
        (config,) = configs
        if other := [each.intrinsic_uri for each in config.inner_aggregations if each.intrinsic_uri != inner]:
            raise refusal(f"{other[0]} inside its {outer}, where only {inner} is supported")
        arguments = [*config.intrinsic_args, *(x for each in config.inner_aggregations for x in each.intrinsic_args)]
        outputs = [*config.output_tensors, *(x for each in config.inner_aggregations for x in each.output_tensors)]
        if not all(each.HasField("input_tensor") for each in arguments):
            raise refusal(f"a state_tensor among the arguments of its {outer}")
        is_paired = all(len(x.intrinsic_args) == len(x.output_tensors) == 1 for x in config.inner_aggregations)
        if not is_paired or len(arguments) != len(outputs) or not all(each.name for each in outputs):
            raise refusal(f"an input of its {outer} without one named output")
        inputs, key_count = [declared(each.input_tensor) for each in arguments], len(config.intrinsic_args)
        for at, each in enumerate(inputs):
            if each.dtype is None or not (each.dtype.kind in "iuf" or (each.dtype == STRING and at < key_count)):
                raise refusal(f"a type for {each.name!r} that cannot be grouped or summed")
        if not is_ours:
            names, labels = [{"name": each.name} for each in inputs], [each.name for each in outputs]
            spec = plan_pb2.GroupSpec(keys=names[:key_count], sums=names[key_count:])
    if len({*labels, DEVICES, "round"}) < len(labels) + 2:
        raise refusal(f"an output that is named twice, or named {DEVICES} or round")
    grouping = Grouping(spec)
    return Query(grouping, inputs, labels, Calibration.of(grouping) if spec.epsilon else None)

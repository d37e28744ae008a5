"""What a graph engine is given."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import attrs

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.datasets.provider import DatasetProvider
from fl_client.engines.interruption import Interruption
from fl_client.plan.loading import Plan
from fl_client.plan.workspace import Workspace

EngineChoice: TypeAlias = Literal["auto", "lite", "tensorflow"]
EngineName: TypeAlias = Literal["lite", "tensorflow", "example_query"]


@attrs.frozen(kw_only=True)
class Job:
    plan: Plan
    feeds: Mapping[str, Tensor]
    workspace: Workspace
    provider: DatasetProvider
    """The graph reaches it through its token; the engine only asks whether data has been read."""
    interruption: Interruption
    threads: int | None
    check_numerics: bool


def choose_engine(plan: Plan, choice: EngineChoice) -> EngineName:
    if choice not in ("auto", "lite", "tensorflow"):
        raise InvalidArgumentError(f"engine must be 'auto', 'lite' or 'tensorflow', not {choice!r}.")
    if plan.kind == "example_query":
        return "example_query"
    if choice == "lite" and not plan.tflite_graph:
        raise InvalidArgumentError("The plan has no TFLite graph for the lite engine. Use the tensorflow engine.")
    if choice == "tensorflow" and not plan.graph_def:
        raise InvalidArgumentError("The plan has no GraphDef for the tensorflow engine. Use the lite engine.")
    return "lite" if plan.tflite_graph and choice != "tensorflow" else "tensorflow"

"""Runs federated-learning plans on the device, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from fl_client.common import collector as _collector

with _collector.importing():
    # NumPy goes first. Imported from deep in our modules, it runs at the edge of a block of CPython's stack,
    # which is then mapped and unmapped for each call.
    importlib.import_module("numpy")

    from fl_client import profiling
    from fl_client.checkpoints import read_checkpoint, write_checkpoint
    from fl_client.common.errors import CancelledError, CheckpointError, FlClientError, InvalidArgumentError
    from fl_client.common.limits import Limits
    from fl_client.common.version import VERSION
    from fl_client.datasets.context import selector_context
    from fl_client.datasets.factory import ExampleIteratorFactory
    from fl_client.opstats.records import RunLabels
    from fl_client.plan.loading import Plan, load_plan
    from fl_client.proto.plan_pb2 import ExampleSelector
    from fl_client.result import Outcome, RunResult
    from fl_client.runner import PendingRun, run_plan, start_plan
    from fl_client.stores.file_store import FileStore

if TYPE_CHECKING:
    from fl_client.authoring import BuiltPlan, build_plan, export_model
    from fl_client.authoring.sql import BuiltQuery, build_query
    from fl_client.checkin import CheckInClient, CheckInResult, PendingCheckIn
    from fl_client.consent.policy import Upload, UploadPolicy
    from fl_client.prediction.predictor import Predictor
    from fl_client.prediction.updates import apply_update
    from fl_client.serving import ServeResult, serve
    from fl_client.simulation import RoundResult, SimulationResult, simulate

# Running a plan needs none of these, so it does not wait for their import.
_ON_DEMAND = {
    **dict.fromkeys(["BuiltPlan", "build_plan", "export_model"], "authoring"),
    **dict.fromkeys(["BuiltQuery", "build_query"], "authoring.sql"),
    **dict.fromkeys(["CheckInClient", "CheckInResult", "PendingCheckIn"], "checkin"),
    **dict.fromkeys(["Upload", "UploadPolicy"], "consent.policy"),
    "Predictor": "prediction.predictor",
    "apply_update": "prediction.updates",
    **dict.fromkeys(["ServeResult", "serve"], "serving"),
    **dict.fromkeys(["RoundResult", "SimulationResult", "simulate"], "simulation"),
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'fl_client' has no attribute {name!r}")
        return getattr(importlib.import_module(f"fl_client.{_ON_DEMAND[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


__version__ = VERSION

__all__ = [
    "BuiltPlan",
    "BuiltQuery",
    "CancelledError",
    "CheckInClient",
    "CheckInResult",
    "CheckpointError",
    "ExampleIteratorFactory",
    "ExampleSelector",
    "FileStore",
    "FlClientError",
    "InvalidArgumentError",
    "Limits",
    "Outcome",
    "PendingCheckIn",
    "PendingRun",
    "Plan",
    "Predictor",
    "RoundResult",
    "RunLabels",
    "RunResult",
    "ServeResult",
    "SimulationResult",
    "Upload",
    "UploadPolicy",
    "apply_update",
    "build_plan",
    "build_query",
    "export_model",
    "load_plan",
    "profiling",
    "read_checkpoint",
    "run_plan",
    "selector_context",
    "serve",
    "simulate",
    "start_plan",
    "write_checkpoint",
]

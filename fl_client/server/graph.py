"""A server graph in a TensorFlow session, confined like a client's."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.errors import ComputationError
from fl_client.common.tensors import Tensor
from fl_client.engines.tensorflow import failures
from fl_client.engines.tensorflow.confinement import confine
from fl_client.engines.tensorflow.custom_ops import CustomOps
from fl_client.plan.workspace import Workspace
from fl_client.runtime.context import RunContext


class ServerGraph:
    def __init__(self, content: bytes, workspace: Workspace) -> None:
        tf = self._tf = extras.require_tensorflow("Running a plan's server phase")
        self._custom_ops = CustomOps(tf, RunContext(workspace, threading.Event()))
        try:
            graph_def = tf.compat.v1.GraphDef.FromString(content)
            confine(graph_def)
            self._custom_ops.replace_in(graph_def)
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(graph_def, name="")
        except ComputationError:
            raise
        except Exception as error:  # a malformed graph raises all sorts
            raise ComputationError(
                f"TensorFlow cannot load the server's graph: {failures.first_line(error)}"
            ) from error
        # The cores belong to the clients. Each op runs once a client, which is too seldom to repay optimising it.
        settings = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
        settings.graph_options.rewrite_options.disable_meta_optimizer = True
        self._session = tf.compat.v1.Session(graph=graph, config=settings)

    def run(
        self, targets: Sequence[str], paths: Mapping[str, Path] | None = None, fetches: Sequence[str] = ()
    ) -> list[Tensor]:
        """Empty names are skipped."""
        feeds = {_tensor_name(name): bytes(path) for name, path in (paths or {}).items() if name}
        wanted: list[Any] = [list(map(_tensor_name, fetches)), [name.partition(":")[0] for name in targets if name]]
        self._custom_ops.failure = None
        try:
            return list(map(np.asarray, self._session.run(wanted, feeds)[0])) if any(wanted) else []
        except (self._tf.errors.OpError, ValueError, TypeError, KeyError) as error:
            cause = self._custom_ops.failure or failures.first_line(error)
            raise ComputationError(f"The server phase failed: {cause}") from None

    def close(self) -> None:
        self._session.close()


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"

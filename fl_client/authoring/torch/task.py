"""What the front end is told about a module: how examples become its batches, and how it is scored on one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from fl_client.authoring.graphs.graph import Symbol
from fl_client.proto.plan_pb2 import InferenceSpec


class Score(NamedTuple):
    loss: Any
    """A scalar. A round reports its mean, by the batches' sizes."""
    metrics: Mapping[str, tuple[Any, Any]]
    """Each as two scalars: a round reports the sum of the first over the sum of the second. Or as two vectors, which
    count the positive and the negative labels by rising score: a round reports the area under their ROC curve."""


class Task(Protocol):
    @property
    def sample(self) -> Mapping[str, Any]:
        """A batch, of which only the dtypes and shapes count."""

    @property
    def lengths(self) -> Mapping[str, str]:
        """The batch's tensors whose second size varies, each with a name for that size."""

    @property
    def label_texts(self) -> Mapping[str, Sequence[str]]:
        """For each feature that holds a label as text, the classes."""

    @property
    def classes(self) -> Mapping[str, InferenceSpec.Classes]:
        """For each output of `predict` that scores classes."""

    def parse(self, serialized: Symbol) -> dict[str, Symbol]:
        """Adds the ops that make a batch."""

    def read(self, examples: Sequence[bytes]) -> dict[str, Any]:
        """The same batch as PyTorch's tensors, for the build's check."""

    def score(self, module: Any, batch: Mapping[str, Any]) -> Score:
        """Plain PyTorch, which is both traced and run."""

    def predict(self, module: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The module's outputs by name. Like `score`, it is both traced and run."""

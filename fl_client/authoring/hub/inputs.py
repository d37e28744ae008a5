"""What a task needs from its kind of input, text or pictures."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from fl_client.authoring.graphs.graph import Symbol
from fl_client.common.errors import InvalidArgumentError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING, Tensor
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels import KERNELS


class Inputs(Protocol):
    feature: str
    """The name of the example's string that holds the input."""
    lengths: Mapping[str, str]
    """The model's arguments whose second size varies, each with a name for that size."""
    preprocessor: Any
    """transformers' tokenizer or image processor."""

    def made_up(self) -> list[bytes]:
        """A few inputs of different sizes."""

    def prepare(self, batch: Symbol, /) -> dict[str, Symbol]:
        """Adds the ops that make the model's arguments."""

    def read(self, batch: Sequence[bytes], /) -> dict[str, Any]:
        """The same arguments, from the preprocessor."""


def run_op(op: str, batch: Sequence[bytes], attributes: Mapping[str, Any]) -> Tensor:
    """What a device's op gives."""
    no_files: Any = None
    try:
        return KERNELS[op].function(
            np.array(batch, STRING), run=RunContext(no_files, threading.Event(), Limits()), **attributes
        )
    except KernelError as error:
        raise InvalidArgumentError(f"A device could not run {op} for this model: {str(error).rstrip('.')}.") from error

"""`Predictor`: a plan's model in inference mode."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, zeros
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import Plan
from fl_client.prediction.graph import Output
from fl_client.prediction.model import Model
from fl_client.prediction.weights import Tensors, files_of, load_with_checkpoint


class Predictor:
    """The model of a plan from `build_plan`, with a checkpoint's weights. Any number of threads may share it.

    Args:
        plan: A path, a folder that has it as `plan.pb`, the plan's bytes, or what `load_plan` returned.
        checkpoint: A path, a checkpoint's bytes, or arrays by name. A server's state will do too. It is read once.
            By default, `checkpoint.ckp` beside the plan.
        threads: The most threads to compute on. By default, one for each core.
        isolate: Compute in a child process, as `run_plan` does, which lasts until `close`.
        limits: How large the plan and what it makes may be.
        timeout: Seconds after which a call of `predict` raises `CancelledError`.

    Raises:
        FlClientError: The plan cannot predict, or the checkpoint is not its own. The message names the fix.
    """

    def __init__(
        self,
        plan: PathLike | bytes | Plan,
        *,
        checkpoint: Tensors | None = None,
        threads: int | None = None,
        isolate: bool = False,
        limits: Limits | None = None,
        timeout: float | None = None,
    ) -> None:
        options = RunOptions(threads=threads, isolate=isolate, limits=limits, timeout=timeout)
        if isinstance(plan, str | os.PathLike):
            plan, beside = files_of(Path(plan))
            checkpoint = beside if checkpoint is None else checkpoint
        if checkpoint is None:
            raise InvalidArgumentError("The plan is no file, so no checkpoint lies beside it. Give `checkpoint=`.")
        self._model = Model(*load_with_checkpoint(plan, checkpoint, options.limits), options)

    @property
    def classes(self) -> Any:
        """The classes' names in order, or None if the plan has none. For outputs by name, a dict of those."""
        outputs = self._model.graph.outputs
        return _by_name(outputs, [tuple(x.classes.names) if x.classes and x.classes.names else None for x in outputs])

    def predict(self, inputs: Any) -> Any:
        """What the model returns: an array with a row for each example or, for several outputs, a dict of them.

        Args:
            inputs: A dict from each feature's name to its values, with a row for each example. Or a data frame,
                a list of dicts, a path, or another source of examples that `run_plan` takes. No label is needed.
        """
        model = self._model
        batches = [batch.outputs for batch in model.batches(model.examples_in(inputs))]
        outputs = model.graph.outputs
        return _by_name(outputs, [_joined([each[at] for each in batches], x) for at, x in enumerate(outputs)])

    def close(self) -> None:
        """Ends the threads and any child process now, and not when the predictor is collected. It stays usable."""
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _by_name(outputs: Sequence[Output], values: Sequence[Any]) -> Any:
    by_name = {output.name: value for output, value in zip(outputs, values, strict=True)}
    return by_name[""] if list(by_name) == [""] else by_name


def _joined(parts: Sequence[Tensor], output: Output) -> Tensor:
    """The batches' rows. Where a size varies, as a sequence's length does, the shorter ones are padded with zeros."""
    if len(parts) == 1:
        return parts[0].copy()
    if not parts:
        return zeros([0, *(max(size, 0) for size in output.shape or ())], output.dtype)
    if len({part.ndim for part in parts}) > 1:
        raise ComputationError("The model's output changes its rank from batch to batch. Predict one at a time.")
    _, *largest = map(max, *(part.shape for part in parts))
    joined, start = zeros([sum(map(len, parts)), *largest], output.dtype), 0
    for part in parts:
        joined[(slice(start, start + len(part)), *map(slice, part.shape[1:]))] = part
        start += len(part)
    return joined

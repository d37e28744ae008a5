"""The shape and dtype of an output's labels, and the weights of their classes."""

import enum
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from fl_client.authoring.capturing import new_graph
from fl_client.authoring.keras import losses
from fl_client.common.errors import InvalidArgumentError

_Shape: TypeAlias = Sequence[int | None]
_INDEXING_OPS = {"OneHot", "GatherV2", "GatherNd", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss"}


class _Use(enum.Enum):
    """What a loss makes of labels of some shape."""

    FAILS = enum.auto()
    VALUES = enum.auto()
    INTEGERS = enum.auto()
    INDICES = enum.auto()


def is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        size is None or (isinstance(size, int) and size > 0) for size in value
    )


def label_spec(loss: Any, output: tf.TensorSpec, shape: _Shape | None, dtype: str | None) -> tf.TensorSpec:
    """One example's label. What the user leaves out comes from the loss."""
    if dtype not in (None, "float32", "int64"):
        raise InvalidArgumentError(f"`label_dtype=` must be 'float32' or 'int64', not {dtype!r}.")
    if shape is not None and not is_shape(shape):
        raise InvalidArgumentError(
            f"`label_shape=` must be a list of sizes, such as [4, 2], [None] or [], not {shape!r}."
        )
    like_output = output.shape.as_list()[1:]
    if losses.is_sparse(loss):
        found, use = like_output[:-1], _Use.INDICES
    elif losses.is_ctc(loss):
        found, use = [None], _Use.INDICES
    elif shape is not None:
        found, use = list(shape), _try(loss, output, shape)
    else:
        found, use = _shape_that_fits(loss, output)
    default_dtype = "int64" if use in (_Use.INTEGERS, _Use.INDICES) else "float32"
    return tf.TensorSpec(found if shape is None else shape, dtype or default_dtype)


def _shape_that_fits(loss: Any, output: tf.TensorSpec) -> tuple[list[int | None], _Use]:
    """Class numbers if the loss indexes with its labels; else the output's own shape, if the loss takes that."""
    like_output = output.shape.as_list()[1:]
    if like_output[-1:] in ([], [1]) or losses.takes_the_output_s_shape(loss):
        return like_output, _Use.VALUES
    sequence: list[list[int | None]] = [[None]] if len(like_output) > 1 else []
    candidates: list[list[int | None]] = [*sequence, like_output[:-1], [*like_output[:-1], 1]]
    uses = []
    for shape in candidates:
        uses.append(_try(loss, output, shape))
        if uses[-1] is _Use.INDICES:
            return shape, _Use.INDICES
    fitting = [(shape, use) for shape, use in zip(candidates, uses, strict=True) if use is not _Use.FAILS]
    if fitting and _try(loss, output, like_output) is _Use.FAILS:
        return fitting[0]
    return like_output, _Use.VALUES


def _try(loss: Any, output: tf.TensorSpec, shape: _Shape) -> _Use:
    """Traces the loss. Sizes that vary get values of their own, so that no two axes fit by chance."""
    known = [size or 1 for size in (*output.shape, *shape)]
    batch, steps, length = (max(known) + extra for extra in (3, 2, 1))
    output_shape = [size or steps for size in output.shape[1:]]
    follows_output = len(shape) > 1 or output.shape[1:-1] == [None]
    with keras.StatelessScope(), new_graph() as graph:
        label_shape = [size or (steps if follows_output else length) for size in shape]
        labels, values = (tf.compat.v1.placeholder(tf.float32, [batch, *each]) for each in (label_shape, output_shape))
        try:
            keras.losses.get(loss)(labels, values)
        except Exception:  # the loss is the user's code
            return _Use.FAILS
    ops = graph.get_operations()
    if not any(op.type == "Cast" and op.inputs[0].dtype.is_floating and op.outputs[0].dtype.is_integer for op in ops):
        return _Use.VALUES
    return _Use.INDICES if any(op.type in _INDEXING_OPS for op in ops) else _Use.INTEGERS


def weights_of_classes(labels: Any, table: Sequence[float]) -> Any:
    """Each example's weight. As in `fit`, labels with a last axis longer than 1 are one-hot."""
    if labels.shape.rank > 1 and labels.shape[-1] != 1:
        classes = tf.argmax(labels, axis=-1)
    else:
        numbers = tf.squeeze(labels, -1) if labels.shape.rank > 1 else labels
        classes = tf.cast(tf.round(numbers) if numbers.dtype.is_floating else numbers, tf.int64)
    other = tf.constant(len(table) - 1, tf.int64)
    return tf.gather(tf.constant(table), tf.where(classes < 0, other, tf.minimum(classes, other)))

"""Labels that examples hold as text. The plan parses a string, and looks its class up in the graph."""

import math

import attrs
import numpy as np

from fl_client.authoring.class_names import ClassNames
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Spec, Symbol, control_dependencies, op, operation
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import STRING, strings
from fl_client.proto.plan_pb2 import InferenceSpec

_MOST_LISTED_LABELS = 20


def look_up(classes: ClassNames, texts: Symbol) -> Symbol:
    """Each text's class number. The run fails on a text that is no class, and does not quote it."""
    column = ops.reshape(texts, [-1, 1])
    if classes.is_lenient:
        column = op("StringLower", op("StringStrip", column)).with_shape(column.shape)
    matches = ops.equal(column, strings(classes.spellings))
    listed = ", ".join(classes.names[:_MOST_LISTED_LABELS])
    if len(classes.names) > _MOST_LISTED_LABELS:
        listed += f" and {len(classes.names) - _MOST_LISTED_LABELS} more"
    message = f"an example's label is none of {listed}. Correct it, or build the plan with other classes"
    are_known = ops.reduce_all(ops.reduce("Any", matches, [1]))
    with control_dependencies([operation("Assert", are_known, [message], name="unknown_label")]):
        numbers = op("ArgMax", ops.cast(matches, np.int32), 1)
    return ops.reshape(numbers, ops.shape(texts)).with_shape(texts.shape)


@attrs.frozen
class TextLabel:
    """How texts become what an output's loss takes: class numbers, 0 or 1 for a single score, or one-hot rows."""

    classes: ClassNames
    label: Spec
    """What the loss takes for one example."""
    output_shape: tuple[int | None, ...]
    """For one example."""
    class_axis: int = -1
    """In that shape."""
    threshold: float = 0.5
    """Above which a single score means the second class."""

    def __attrs_post_init__(self) -> None:
        count = 2 if self.is_binary else self._width
        if count != len(self.classes.names):
            raise InvalidArgumentError(
                f"There are {len(self.classes.names)} classes, but the model's output tells "
                f"{count or 'a varying number of'} classes apart. Give one name for each class, in the output's order."
            )

    @property
    def _width(self) -> int | None:
        return self.output_shape[self.class_axis] if self.output_shape else 1

    @property
    def is_binary(self) -> bool:
        return self._width == 1

    @property
    def _is_one_hot(self) -> bool:
        sizes = (math.prod(filter(None, shape)) for shape in (self.label.shape or (), self.output_shape))
        return not self.is_binary and len(set(sizes)) == 1

    @property
    def feature(self) -> Spec:
        shape = list(self.output_shape if self._is_one_hot else self.label.shape or ())
        if self._is_one_hot:
            del shape[self.class_axis]
        if None in shape:
            raise InvalidArgumentError(
                "Labels of varying length are padded, so they cannot be text. Store them as class numbers, "
                "and leave `labels=` out."
            )
        return Spec(STRING, tuple(shape))

    @property
    def description(self) -> InferenceSpec.Classes:
        if self.is_binary:
            return InferenceSpec.Classes(names=self.classes.names, threshold=self.threshold)
        return InferenceSpec.Classes(names=self.classes.names, axis=self._axis_in_a_batch)

    @property
    def _axis_in_a_batch(self) -> int:
        return self.class_axis % len(self.output_shape) + 1

    def encode(self, texts: Symbol) -> Symbol:
        """A batch of labels."""
        numbers = look_up(self.classes, texts)
        if not self._is_one_hot:
            return ops.cast(numbers, self.label.dtype)
        assert texts.shape is not None
        axis, count = self._axis_in_a_batch, len(self.classes.names)
        if len(texts.shape) > len(self.output_shape):  # a last axis of size 1, as preprocess may give
            numbers = ops.reshape(numbers, [-1, *texts.shape[1:-1]])
        shape = list(numbers.shape or ())
        shape.insert(axis, count)
        rows = op("OneHot", numbers, count, np.float32(1), np.float32(0), axis=axis).with_shape(tuple(shape))
        return ops.cast(rows, self.label.dtype)

"""What each output's labels are, and which outputs score classes."""

from collections.abc import Sequence
from typing import Any

import attrs
import tensorflow as tf

from fl_client.authoring.class_names import ClassNames, by_output
from fl_client.authoring.graphs.graph import Spec
from fl_client.authoring.keras import bridge, losses
from fl_client.authoring.keras.labels import is_shape, label_spec
from fl_client.authoring.keras.outputs import Outputs
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.text_labels import TextLabel
from fl_client.common.errors import InvalidArgumentError
from fl_client.proto.plan_pb2 import InferenceSpec


class OutputClasses:
    def __init__(self, outputs: Outputs, recipe: Recipe, loss: Any, *, pairs_itself: bool) -> None:
        """With `pairs_itself`, only the user's code knows which loss goes with which of several outputs."""
        self._outputs, self._recipe = outputs, recipe
        is_unknown = pairs_itself and (len(outputs) > 1 or isinstance(loss, dict | list | tuple))
        if is_unknown and recipe.labels:
            raise InvalidArgumentError(
                "compute_loss decides which label goes with which output, so `labels=` cannot. "
                "Look them up in `preprocess=`."
            )
        self._losses = [None] * len(outputs) if is_unknown else outputs.each(loss, "loss")
        self.names = by_output(recipe.labels, outputs.names or [f"output_{at}" for at in range(len(outputs))])
        self._text_labels = {at: self._text_label(at, names) for at, names in enumerate(self.names) if names}

    def _label_spec(self, at: int) -> Spec:
        """What the output's loss takes."""
        outputs, shape = self._outputs, self._recipe.label_shape
        shapes: list[Any] = [shape] * len(outputs) if is_shape(shape) else outputs.each(shape, "label_shape")
        dtype = outputs.each(self._recipe.label_dtype, "label_dtype")[at]
        return bridge.spec_of(label_spec(self._losses[at], outputs.specs[at], shapes[at], dtype))

    def _text_label(self, at: int, names: Sequence[str]) -> TextLabel:
        shape = tuple(self._outputs.tensors[at].shape)[1:]
        return TextLabel(ClassNames(names), self._label_spec(at), shape, self._class_axis(at))

    def _class_axis(self, at: int) -> int:
        """In one example's output."""
        axis = getattr(self._losses[at], "axis", -1)
        return -1 if not isinstance(axis, int) else axis - 1 if axis > 0 else axis

    def label_of(self, at: int) -> Spec | TextLabel:
        """What an example holds for an output."""
        return self._text_labels.get(at) or self._label_spec(at)

    def check_used(self, has_label: Sequence[bool]) -> None:
        if any(not has_label[at] for at in self._text_labels):
            raise InvalidArgumentError("An output has classes, and so needs a loss. Give one, or leave `labels=` out.")

    def encoded(self, labels: Sequence[Any]) -> list[Any]:
        """A batch of each output's labels, with texts looked up. Numbers from preprocess stay as they are."""
        return [
            bridge.on_tensor(self._text_labels[at].encode, x)
            if at in self._text_labels and x is not None and x.dtype == tf.string
            else x
            for at, x in enumerate(labels)
        ]

    def descriptions(self) -> dict[str, InferenceSpec.Classes]:
        """By the predictions' names. Only once the loss has been traced is it known whether it takes logits."""
        found = {}
        for at, (tensor, loss) in enumerate(zip(self._outputs.tensors, self._losses, strict=True)):
            name = next((name for name, x in self._outputs.by_prediction_name.items() if x is tensor), None)
            if name is not None and at in self._text_labels:
                threshold = 0.0 if losses.splits_at_zero(loss) else 0.5
                found[name] = attrs.evolve(self._text_labels[at], threshold=threshold).description
            elif name is not None and loss is not None and losses.is_sparse(loss) and len(tensor.shape) > 1:
                found[name] = InferenceSpec.Classes(axis=self._class_axis(at) % (len(tensor.shape) - 1) + 1)
        return found

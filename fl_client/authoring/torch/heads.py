"""One output of a module, with its label, its loss and its metrics."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import attrs
import torch

from fl_client.authoring.class_names import ClassNames
from fl_client.authoring.graphs.graph import Spec
from fl_client.authoring.text_labels import TextLabel
from fl_client.authoring.torch import losses, probing
from fl_client.authoring.torch.source import dtype_name
from fl_client.common.errors import InvalidArgumentError
from fl_client.proto.plan_pb2 import InferenceSpec

_METRICS = ("accuracy", "auc", "precision", "recall", "mse", "mae")
_SCORE_BINS = 199
"""Those between the 200 thresholds of Keras's AUC."""
_ALIASES = {
    **dict.fromkeys(["acc", "sparse_categorical_accuracy", "categorical_accuracy", "binary_accuracy"], "accuracy"),
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
}


@attrs.frozen(kw_only=True)
class Request:
    """What `build_plan` was told about one output."""

    loss: Any
    from_logits: bool | None
    label_shape: Sequence[int] | None
    label_dtype: str | None
    metrics: Sequence[Any]
    weighted_metrics: Sequence[Any]

    def __attrs_post_init__(self) -> None:
        if self.label_dtype not in (None, "float32", "int64"):
            raise InvalidArgumentError(f"`label_dtype=` must be 'float32' or 'int64', not {self.label_dtype!r}.")
        shape = [] if self.label_shape is None else self.label_shape
        if not (isinstance(shape, list | tuple) and all(isinstance(size, int) and size > 0 for size in shape)):
            raise InvalidArgumentError(
                f"A module's `label_shape=` must be fixed sizes, as in [4, 2] or [], not {shape!r}."
            )


class Head:
    def __init__(self, request: Request, output: Any, watch: probing.Watch) -> None:
        """`output` is what the module gave for a trial batch, under `watch`."""
        self._request, self._trial = request, output
        self._maker = watch.maker_of(output) if isinstance(output, torch.Tensor) else ""
        if isinstance(request.loss, type):
            raise InvalidArgumentError(f"The loss is a class. Give an object of it: {request.loss.__name__}().")
        self._named = None if callable(request.loss) else losses.by_name(request.loss)
        if self._named is None:
            self.labels = probing.labels_for(request.loss, output, request.label_shape, request.label_dtype)
        else:
            self.labels = self._labels_for(self._named)
        self._metrics: dict[str, tuple[Any, bool]] = {}
        for is_weighted, metrics in enumerate((request.metrics, request.weighted_metrics)):
            for metric in metrics:
                name = _metric_name(metric)
                name = f"weighted_{name}" if is_weighted and name in self._metrics else name
                if name in (*self._metrics, "loss"):
                    raise InvalidArgumentError(f"Two metrics are called {name!r}. Name each once.")
                self._metrics[name] = metric, bool(is_weighted)

    @property
    def takes_from_logits(self) -> bool:
        return self._named is not None and self._named.is_cross_entropy

    def _labels_for(self, named: losses.Named) -> Any:
        output, request = self._trial, self._request
        if not (isinstance(output, torch.Tensor) and output.ndim > named.has_classes and output.is_floating_point()):
            raise InvalidArgumentError(
                f"The loss {request.loss} takes a batch of floats{', by class' * named.has_classes}, which is not what "
                "the module returns. Give a callable that takes what it returns, and the labels."
            )
        shape = list(output.shape)
        if named.is_sparse:
            del shape[self._class_axis or -1]
        is_integer = request.label_dtype == "int64" or (named.is_sparse and request.label_dtype is None)
        labels = torch.zeros(shape, dtype=torch.int64 if is_integer else output.dtype)
        if request.label_shape is None:
            return labels
        if [size for size in request.label_shape if size != 1] != [size for size in shape[1:] if size != 1]:
            raise InvalidArgumentError(f"The loss {request.loss} takes labels of shape {shape[1:]} for this output.")
        return labels.reshape(len(labels), *request.label_shape)

    @functools.cached_property
    def _class_axis(self) -> int | None:
        """The output's, if it has one. A sequence has its classes last, and a picture second."""
        sizes, given = tuple(self._trial.shape[1:]), self._request.label_shape
        if self._named is not None:
            is_second = len(sizes) > 2 if given is None or sizes[1:] == sizes[:-1] else tuple(given) == sizes[1:]
            return (1 if is_second else -1) if self._named.has_classes else None
        if losses.takes_classes_second(self._request.loss):
            return 1
        if self.labels.numel() == self._trial.numel():
            return None
        if len(sizes) > 1 and sizes[1:] == sizes[:-1]:
            raise InvalidArgumentError(
                "Cannot tell which axis of the output has the classes. Give a metric of your own."
            )
        return 1 if self.labels.shape[1:] == sizes[1:] else -1

    @functools.cached_property
    def _are_logits(self) -> bool:
        known = (each for each in (self._request.from_logits, losses.takes_logits(self._request.loss)))
        told = next((each for each in known if each is not None), None)
        return probing.are_logits(self._trial, self._maker, self._class_axis) if told is None else told

    def _classes_last(self, output: Any, labels: Any) -> tuple[Any, Any]:
        if self._class_axis != 1 or output.ndim == 2:
            return output, labels
        return output.movedim(1, -1), labels.movedim(1, -1) if self._has_a_label_for_each_value else labels

    @functools.cached_property
    def _has_a_label_for_each_value(self) -> bool:
        return not (self._named and self._named.is_sparse) and self.labels.numel() == self._trial.numel()

    def text_label(self, names: Sequence[str]) -> TextLabel:
        if not isinstance(self._trial, torch.Tensor):
            raise InvalidArgumentError(
                "`labels=` needs an output that is one tensor. Give each output its loss, and its classes."
            )
        axis = self._class_axis or -1
        label = Spec(dtype_name(self.labels), tuple(self.labels.shape[1:]))
        is_binary = self.takes_from_logits or losses.takes_logits(self._request.loss) is not None
        text_label = TextLabel(ClassNames(names), label, tuple(self._trial.shape[1:]), axis - 1 if axis > 0 else axis)
        return (
            attrs.evolve(text_label, threshold=0.0)
            if text_label.is_binary and is_binary and self._are_logits
            else text_label
        )

    @property
    def numbered_classes(self) -> InferenceSpec.Classes | None:
        """Where the labels are class numbers."""
        if (
            not isinstance(self._trial, torch.Tensor)
            or self._has_a_label_for_each_value
            or self.labels.is_floating_point()
        ):
            return None
        if self._named is None and self._trial.ndim != 2:
            return None  # a loss of the user's own may take the classes from either end
        return InferenceSpec.Classes(axis=(self._class_axis or -1) % self._trial.ndim)

    def classes(self, labels: Any) -> Any:
        """Each label's class number."""
        if self._class_axis is not None and self._has_a_label_for_each_value:
            return labels.argmax(self._class_axis)
        return labels.round().long() if labels.is_floating_point() else labels

    def loss(self, output: Any, labels: Any, weights: Any) -> Any:
        """As in Keras, weights multiply the losses, and the mean is still over their number."""
        if self._named is None:
            each = self._request.loss(output, labels)
            if not isinstance(each, torch.Tensor):
                raise InvalidArgumentError(f"The loss must return a tensor, not {type(each).__name__}.")
        else:
            options = {"are_logits": self._are_logits} if self._named.is_cross_entropy else {}
            reduction = "mean" if weights is None else "none"
            each = self._named.function(*self._classes_last(output, labels), reduction=reduction, **options)
        if weights is not None:
            each = each * _aligned(weights, each, "loss")
        return each.mean() if each.ndim else each

    def metrics(self, output: Any, labels: Any, weights: Any) -> dict[str, tuple[Any, Any]]:
        sums = {}
        for name, (metric, is_weighted) in self._metrics.items():
            values, counts = self._measure(metric, output, labels)
            if is_weighted and weights is not None:
                counts = counts * _aligned(weights, values, f"metric {name}")
            if not callable(metric) and _kind(metric) == "auc":
                sums[name] = _histograms(values, labels.reshape(values.shape) > 0.5, counts)
            else:
                sums[name] = (values * counts).sum(), counts.sum()
        return sums

    def _measure(self, metric: Any, output: Any, labels: Any) -> tuple[Any, Any]:
        """Values, and how much each is to count."""
        if callable(metric):
            values = metric(output, labels).float()
            return values, torch.ones_like(values if values.ndim else labels.reshape(labels.shape[0], -1)[:, 0]).float()
        kind = _kind(metric)
        if not isinstance(output, torch.Tensor):
            raise InvalidArgumentError(f"The metric {metric} takes one tensor, unlike this output. Give a callable.")
        if kind == "accuracy" and self._class_axis is not None:
            guesses = output.argmax(self._class_axis)
            classes = self.classes(labels).reshape(guesses.shape)
            return (guesses == classes).float(), (classes >= 0).float()
        if not self._has_a_label_for_each_value or (kind not in ("mse", "mae") and self._class_axis is not None):
            raise InvalidArgumentError(f"The metric {metric} does not go with labels that are classes. Use accuracy.")
        labels = labels.reshape(output.shape)
        if kind in ("mse", "mae"):
            if self.takes_from_logits and self._are_logits:
                output = output.sigmoid() if self._class_axis is None else output.softmax(self._class_axis)
            errors = (output - labels).float()
            return errors.square() if kind == "mse" else errors.abs(), torch.ones_like(errors)
        is_binary = self.takes_from_logits or losses.takes_logits(self._request.loss) is not None
        if not is_binary and output.shape[1:].numel() > 1:
            raise InvalidArgumentError(f"Cannot tell what {metric} means for this loss. Give a metric of your own.")
        if kind == "auc":
            return output.sigmoid() if self._are_logits else output, torch.ones_like(output)
        is_guessed, is_true = output > (0 if self._are_logits else 0.5), labels > 0.5
        counted = {"accuracy": torch.ones_like(is_true), "precision": is_guessed, "recall": is_true}[kind]
        return (is_guessed == is_true).float(), counted.float()


def _histograms(probabilities: Any, is_true: Any, counts: Any) -> tuple[Any, Any]:
    bins = ((probabilities * _SCORE_BINS).ceil() - 1).long().clamp(0, _SCORE_BINS - 1).flatten()  # NaN too
    empty = torch.zeros(_SCORE_BINS, dtype=counts.dtype)
    positives, negatives = (empty.index_add(0, bins, (counts * each).flatten()) for each in (is_true, ~is_true))
    return positives, negatives


def _aligned(weights: Any, values: Any, what: str) -> Any:
    """The weights, in a shape that broadcasts along the values' first axes."""
    while weights.ndim > max(values.ndim, 1) and weights.shape[-1] == 1:
        weights = weights.squeeze(-1)
    if weights.shape != values.shape[: weights.ndim]:
        raise InvalidArgumentError(
            f"With sample or class weights, the {what} must return a value for each example, as with reduction='none'."
        )
    return weights.reshape(*weights.shape, *[1] * (values.ndim - weights.ndim))


def _kind(name: Any) -> str:
    kind = _ALIASES.get(name.lower(), name.lower()) if isinstance(name, str) else ""
    if kind not in _METRICS:
        raise InvalidArgumentError(
            f"A module's metric must be one of {', '.join(_METRICS)}, or a function of the output and the labels; "
            f"not {name!r}."
        )
    return kind


def _metric_name(metric: Any) -> str:
    if not callable(metric):
        _kind(metric)
        return metric
    if hasattr(metric, "compute") or hasattr(metric, "update_state"):
        raise InvalidArgumentError(
            f"The metric {type(metric).__name__} keeps a state of its own, which a plan cannot add up. "
            "Give a function whose mean is to be reported."
        )
    return plain_name(getattr(metric, "__name__", type(metric).__name__))


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name.strip("<>"), flags=re.ASCII)

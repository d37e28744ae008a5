"""The task for any module: its inputs and labels are features of an example, and the recipe names its losses."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fl_client.authoring.class_names import by_output
from fl_client.authoring.class_weights import class_weight_table
from fl_client.authoring.defaults import default_values
from fl_client.authoring.front_end import ONLY_OUTPUT
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.datasets import parse_examples
from fl_client.authoring.graphs.evaluation import evaluate
from fl_client.authoring.graphs.graph import Spec, Symbol, control_dependencies, operation
from fl_client.authoring.output_names import named_tensors
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.text_labels import TextLabel
from fl_client.authoring.torch.borrowing import in_mode, on_copies, summary
from fl_client.authoring.torch.heads import Head, Request, plain_name
from fl_client.authoring.torch.probing import Watch
from fl_client.authoring.torch.source import dtype_name, load_sample
from fl_client.authoring.torch.task import Score
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.tensors import FLOAT32, INT64, DType, strings
from fl_client.proto.plan_pb2 import InferenceSpec

_TRIAL_SIZE = 3
_NEED_A_LOSS = (
    "metrics",
    "weighted_metrics",
    "loss_weights",
    "sample_weight",
    "class_weight",
    "label_shape",
    "labels",
)


class Supervised:
    lengths: Mapping[str, str] = {}

    def __init__(self, module: Any, sample_input: Any, recipe: Recipe) -> None:
        if recipe.preprocess is not None:
            raise InvalidArgumentError(
                "`preprocess=` is TensorFlow's, and does not go with a PyTorch module. Do that work in forward."
            )
        self._recipe = recipe
        inputs, self._by_name = load_sample(sample_input, module)
        self._inputs = list(inputs)
        self.sample = {name: x[torch.arange(_TRIAL_SIZE) % len(x)] for name, x in inputs.items()}
        self._heads: dict[str, Head] = {}
        self._text_labels: dict[str, TextLabel] = {}
        """By feature."""
        self.classes: dict[str, InferenceSpec.Classes] = {}
        self._class_weights = None
        if recipe.class_weight is not None:
            self._class_weights = torch.tensor(class_weight_table(recipe.class_weight))
        with in_mode(module, trains=recipe.kind == "train"), on_copies(module), torch.no_grad():
            try:
                with Watch() as watch:
                    returned = self._call(module, {name: x.clone() for name, x in self.sample.items()})
            except Exception as error:  # the user's code
                raise InvalidArgumentError(
                    f"The module fails on `sample_input=`, whose first axis must be the batch's: {summary(error)}"
                ) from error
            self._describe_outputs(returned, watch)
            try:
                self._scored(returned, self.sample)
            except FlClientError:
                raise
            except Exception as error:
                labels = ", ".join(f"{dtype_name(x.labels)}{list(x.labels.shape[1:])}" for x in self._heads.values())
                raise InvalidArgumentError(
                    f"The loss or a metric fails on labels of {labels}: {summary(error)} "
                    "If the labels differ, give `label_shape=` and `label_dtype=`."
                ) from error
        self.label_texts = {name: each.classes.names for name, each in self._text_labels.items()}
        self._features = {
            name: Spec(FLOAT32 if x.is_floating_point() else INT64, tuple(x.shape[1:]))
            for name, x in self.sample.items()
        } | {name: each.feature for name, each in self._text_labels.items()}
        self._defaults = default_values(recipe.defaults, self._features, self.label_texts)

    def _describe_outputs(self, returned: Any, watch: Watch) -> None:
        recipe = self._recipe
        if recipe.loss is None:
            loss = _own_loss(returned)
            if not (isinstance(loss, torch.Tensor) and loss.ndim == 0):
                raise InvalidArgumentError("A loss is required, unless the module returns its own as a scalar.")
            if used := [name for name in _NEED_A_LOSS if getattr(recipe, name) not in (None, (), [])]:
                raise InvalidArgumentError(f"`{used[0]}=` needs a loss. Give one, or leave it out.")
        outputs = self._outputs(returned)
        each = _ByOutput(list(outputs))
        self._factors = {name: 1 if x is None else x for name, x in each(recipe.loss_weights, "loss_weights").items()}
        if not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in self._factors.values()):
            raise InvalidArgumentError(f"`loss_weights=` must be finite numbers, not {recipe.loss_weights!r}.")
        self._weights = each(recipe.sample_weight, "sample_weight")
        shape = recipe.label_shape
        is_one_shape = isinstance(shape, list | tuple) and not any(isinstance(x, list | tuple) for x in shape)
        requests: dict[str, dict[str, Any]] = {
            "loss": each(recipe.loss, "loss"),
            "label_shape": dict.fromkeys(outputs, shape) if is_one_shape else each(shape, "label_shape"),
            "label_dtype": each(recipe.label_dtype, "label_dtype"),
            **{name: each.metrics(getattr(recipe, name), name) for name in ("metrics", "weighted_metrics")},
        }
        for name, output in outputs.items():
            request = Request(from_logits=recipe.from_logits, **{key: x[name] for key, x in requests.items()})
            if request.loss is not None:
                self._heads[name] = Head(request, output, watch)
                self._add_feature(name or recipe.label, self._heads[name].labels)
            elif request.metrics or request.weighted_metrics:
                raise InvalidArgumentError(f"The output {name} has metrics, and so needs a loss. Its weight may be 0.")
        self._describe_classes(list(outputs))
        for feature in dict.fromkeys(filter(None, self._weights.values())):
            self._add_feature(feature, torch.ones(_TRIAL_SIZE))
        if recipe.from_logits is not None and not any(head.takes_from_logits for head in self._heads.values()):
            raise InvalidArgumentError(
                "`from_logits=` goes only with a cross-entropy that is given by name. Leave it out."
            )
        if self._class_weights is not None and (len(self._heads) > 1 or recipe.sample_weight is not None):
            raise InvalidArgumentError("Class weights go with one output and no sample weights.")

    def _describe_classes(self, outputs: Sequence[str]) -> None:
        for name, names in zip(outputs, by_output(self._recipe.labels, outputs), strict=True):
            head = self._heads.get(name)
            if names and head is None:
                raise InvalidArgumentError(f"The output {name} has classes, and so needs a loss. Its weight may be 0.")
            if head and names:
                label = self._text_labels[name or self._recipe.label] = head.text_label(names)
                self.classes[name] = label.description
            elif head and (numbered := head.numbered_classes) is not None:
                self.classes[name] = numbered

    def _add_feature(self, name: Any, sample: Any) -> None:
        if name in self.sample or not isinstance(name, str):
            raise InvalidArgumentError(
                f"{name!r} cannot name two features. Give the label or the weights another name."
            )
        if len(sample) != _TRIAL_SIZE:
            raise InvalidArgumentError(
                "The output's first axis is not the batch's. Return one row for each example, as with batch_first=True."
            )
        self.sample[name] = sample

    def _call(self, module: Any, batch: Mapping[str, Any]) -> Any:
        inputs = {name: batch[name] for name in self._inputs}
        return module(**inputs) if self._by_name else module(*inputs.values())

    def _outputs(self, returned: Any) -> dict[str, Any]:
        """What the losses take. A single callable takes all that the module returns."""
        loss = self._recipe.loss
        if loss is None or callable(loss):
            return {} if loss is None else {ONLY_OUTPUT: returned}
        if isinstance(loss, str) and hasattr(returned, "logits"):
            return {ONLY_OUTPUT: returned.logits}
        if isinstance(returned, Mapping) or hasattr(returned, "_asdict"):
            return {
                str(key): x for key, x in (returned if isinstance(returned, Mapping) else returned._asdict()).items()
            }
        if isinstance(returned, list | tuple):
            return {f"output_{at}": each for at, each in enumerate(returned)}
        return {ONLY_OUTPUT: returned}

    def parse(self, serialized: Symbol) -> dict[str, Symbol]:
        parsed = parse_examples(serialized, self._features, self._defaults)
        parsed |= {name: label.encode(parsed[name]) for name, label in self._text_labels.items()}
        return {name: _cast(name, parsed[name], np.dtype(dtype_name(x))) for name, x in self.sample.items()}

    def read(self, examples: Sequence[bytes]) -> dict[str, Any]:
        return {name: torch.tensor(x) for name, x in evaluate(self.parse, strings(examples)).items()}

    def score(self, module: Any, batch: Mapping[str, Any]) -> Score:
        return self._scored(self._call(module, batch), batch)

    def predict(self, module: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
        returned = self._call(module, batch)
        is_scored_by_logits = isinstance(self._recipe.loss, str) and hasattr(returned, "logits")
        return named_tensors(returned.logits if is_scored_by_logits else returned, torch.is_tensor)

    def _scored(self, returned: Any, batch: Mapping[str, Any]) -> Score:
        if self._recipe.loss is None:
            return Score(_own_loss(returned), {})
        outputs, terms = self._outputs(returned), []
        metrics: dict[str, tuple[Any, Any]] = {}
        for name, head in self._heads.items():
            labels = batch[name or self._recipe.label]
            weights = batch.get(self._weights[name])
            if (table := self._class_weights) is not None:
                classes = head.classes(labels)
                weights = table[classes.clamp(max=len(table) - 1).where(classes >= 0, len(table) - 1)]
            loss = head.loss(outputs[name], labels, weights)
            terms.append(loss if self._factors[name] == 1 else loss * self._factors[name])
            with torch.no_grad():
                own = head.metrics(outputs[name], labels, weights)
                if len(outputs) > 1:
                    count = torch.ones(labels.shape[0]).sum()
                    own = {f"{plain_name(name)}_{key}": x for key, x in (own | {"loss": (loss * count, count)}).items()}
            metrics |= own
        if not terms:
            raise InvalidArgumentError("No output has a loss. Give one.")
        return Score(sum(terms[1:], terms[0]), metrics)


def _cast(feature: str, parsed: Symbol, dtype: DType) -> Symbol:
    if dtype.kind not in "iu" or dtype == INT64:
        return ops.cast(parsed, dtype)
    fits = ops.reduce_all((parsed >= np.iinfo(dtype).min) & (parsed <= np.iinfo(dtype).max))
    message = f"an example's {feature} does not fit {dtype}. Correct it, or build from a sample of another dtype"
    with control_dependencies([operation("Assert", fits, [message], name="feature_out_of_range")]):
        return ops.cast(parsed, dtype)


def _own_loss(returned: Any) -> Any:
    return returned.get("loss") if isinstance(returned, Mapping) else getattr(returned, "loss", returned)


class _ByOutput:
    """Spreads an argument over the outputs: from a dict by their names, a list in their order, or one for all."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def __call__(self, given: Any, argument: str) -> dict[str, Any]:
        if not isinstance(given, Mapping | list | tuple):
            return dict.fromkeys(self._names, given)
        if isinstance(given, Mapping) and given.keys() <= set(self._names):
            return {name: given.get(name) for name in self._names}
        if not isinstance(given, Mapping) and len(given) == len(self._names):
            return dict(zip(self._names, given, strict=True))
        outputs = ", ".join(self._names) or "only one, which has no name"
        raise InvalidArgumentError(f"`{argument}=` does not match the module's outputs: {outputs}.")

    def metrics(self, given: Any, argument: str) -> dict[str, list[Any]]:
        if not given or (len(self._names) == 1 and not isinstance(given, Mapping)):
            return {name: list(given or ()) for name in self._names}
        groups = self(given, argument).items()
        return {name: list(x) if isinstance(x, list | tuple) else [x] * (x is not None) for name, x in groups}

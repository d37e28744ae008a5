"""The tasks, as the PyTorch front end takes them: how to read a batch, and how to score the model on it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.datasets import parse_examples
from fl_client.authoring.graphs.graph import Spec, Symbol, control_dependencies, op, operation
from fl_client.authoring.hub.inputs import Inputs
from fl_client.authoring.torch.task import Score
from fl_client.common.tensors import INT64, STRING
from fl_client.proto.example_pb2 import Example, Feature
from fl_client.stores.tables.examples import example

_MOST_LISTED_LABELS = 20
_IGNORED = -100
"""The target that `cross_entropy` skips."""


class _Task:
    words: Sequence[str] = ()

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.lengths = inputs, inputs.lengths

    @property
    def sample(self) -> Mapping[str, Any]:
        """Its size is not its length, or the tracer would take the two for one."""
        batches = (self.read(self.made_up_examples(count)) for count in (2, 3))
        return next(batch for batch in batches if all(batch[x].shape[0] != batch[x].shape[1] for x in self.lengths))

    def made_up_examples(self, count: int) -> list[bytes]:
        contents = itertools.islice(itertools.cycle(self.inputs.made_up()), count)
        return [example(**{self.inputs.feature: x}, **self._made_up_label(at)) for at, x in enumerate(contents)]

    def _made_up_label(self, position: int) -> dict[str, bytes]:
        return {}

    def read(self, examples: Sequence[bytes]) -> dict[str, Any]:
        return self.inputs.read(_strings(examples, self.inputs.feature))


class Classification(_Task):
    def __init__(self, inputs: Inputs, label_feature: str, labels: Sequence[str]) -> None:
        super().__init__(inputs)
        self._label_feature, self._labels = label_feature, [label.encode() for label in labels]
        plain = [label.strip().lower() for label in self._labels]
        self._is_lenient = len(set(plain)) == len(plain)
        """Whether ASCII case and surrounding spaces are ignored, as they are unless they tell two classes apart."""
        self._spellings = plain if self._is_lenient else self._labels

    def _made_up_label(self, position: int) -> dict[str, bytes]:
        return {self._label_feature: self._labels[position % len(self._labels)]}

    def parse(self, serialized: Symbol) -> dict[str, Symbol]:
        parsed = parse_examples(serialized, dict.fromkeys((self.inputs.feature, self._label_feature), Spec(STRING, ())))
        return self.inputs.prepare(parsed[self.inputs.feature]) | {"labels": self._classes(parsed[self._label_feature])}

    def _classes(self, labels: Symbol) -> Symbol:
        if self._is_lenient:
            labels = op("StringLower", op("StringStrip", labels)).with_shape((None,))
        matches = ops.equal(ops.reshape(labels, [-1, 1]), np.array(self._spellings, STRING))
        listed = b", ".join(self._labels[:_MOST_LISTED_LABELS])
        if len(self._labels) > _MOST_LISTED_LABELS:
            listed += b" and %d more" % (len(self._labels) - _MOST_LISTED_LABELS)
        message = b"an example's label is none of %s. Correct it, or build the plan with other --labels" % listed
        are_known = ops.reduce_all(ops.reduce("Any", matches, [1]))
        with control_dependencies([operation("Assert", are_known, [message], name="unknown_label")]):
            return op("ArgMax", ops.cast(matches, INT64), 1).with_shape((None,))

    def read(self, examples: Sequence[bytes]) -> dict[str, Any]:
        labels = [x.strip().lower() if self._is_lenient else x for x in _strings(examples, self._label_feature)]
        if not set(labels) <= set(self._spellings):
            raise ValueError("a label is none of the plan's")
        return super().read(examples) | {"labels": torch.tensor(list(map(self._spellings.index, labels)))}

    def score(self, module: Any, batch: Mapping[str, Any]) -> Score:
        logits, labels = logits_of(module, batch), batch["labels"]
        hits = (logits.argmax(-1) == labels).float()
        return Score(functional.cross_entropy(logits, labels), {"accuracy": (hits.sum(), torch.ones_like(hits).sum())})


class CausalLanguageModeling(_Task):
    def parse(self, serialized: Symbol) -> dict[str, Symbol]:
        feature = self.inputs.feature
        return self.inputs.prepare(parse_examples(serialized, {feature: Spec(STRING, ())})[feature])

    def score(self, module: Any, batch: Mapping[str, Any]) -> Score:
        """The mean over the batch's tokens, or 0 if none has a next one."""
        logits = logits_of(module, batch).flatten(0, 1)
        tokens = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, _IGNORED)
        # The targets are shifted, and not the logits, which are far larger.
        targets = functional.pad(tokens, (0, 1), value=_IGNORED)[:, 1:].flatten()
        total = functional.cross_entropy(logits, targets, ignore_index=_IGNORED, reduction="sum")
        count, hits = (targets != _IGNORED).float().sum(), (logits.argmax(-1) == targets).float().sum()
        return Score(total / count.clamp(min=1), {"accuracy": (hits, count), "token_loss": (total.detach(), count)})


def logits_of(module: Any, batch: Mapping[str, Any]) -> Any:
    for layer in module.modules():
        if getattr(layer, "track_running_stats", False) and not any(x.requires_grad for x in layer.parameters()):
            layer.eval()  # an adapter has no place for a frozen batch norm's new statistics
    arguments = {name: x for name, x in batch.items() if name != "labels"}
    without_cache = {"use_cache": False} if getattr(module.config, "use_cache", False) else {}
    return module(**arguments, **without_cache, return_dict=True).logits


def _strings(examples: Sequence[bytes], name: str) -> list[bytes]:
    features = (Feature.FromString(Example.FromString(each).features.serialized[name]) for each in examples)
    values = [feature.strings.values for feature in features]
    if any(len(each) != 1 for each in values):
        raise ValueError(f"an example does not have one string as its {name}")
    return [each[0] for each in values]

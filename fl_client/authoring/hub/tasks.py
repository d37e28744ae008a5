"""The tasks, as the PyTorch front end takes them: how to read a batch, and how to score the model on it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from fl_client.authoring.class_names import ClassNames
from fl_client.authoring.defaults import default_values
from fl_client.authoring.front_end import ONLY_OUTPUT
from fl_client.authoring.graphs.datasets import parse_examples
from fl_client.authoring.graphs.graph import Spec, Symbol
from fl_client.authoring.hub.inputs import Inputs
from fl_client.authoring.text_labels import look_up
from fl_client.authoring.torch.task import Score
from fl_client.common.tensors import STRING
from fl_client.proto.example_pb2 import Example, Feature
from fl_client.proto.plan_pb2 import InferenceSpec
from fl_client.stores.tables.examples import example

_IGNORED = -100
"""The target that `cross_entropy` skips."""


class _Task:
    words: Sequence[str] = ()

    def __init__(
        self, inputs: Inputs, defaults: Mapping[str, Any] | None, label_texts: Mapping[str, Sequence[str]]
    ) -> None:
        self.inputs, self.lengths, self.label_texts = inputs, inputs.lengths, label_texts
        self.classes: Mapping[str, InferenceSpec.Classes] = {}
        self._features = dict.fromkeys((inputs.feature, *label_texts), Spec(STRING, ()))
        self._defaults = default_values(defaults, self._features, label_texts)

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
        return self.inputs.read(self._strings(examples, self.inputs.feature))

    def _strings(self, examples: Sequence[bytes], name: str) -> list[bytes]:
        features = (Feature.FromString(Example.FromString(x).features.serialized.get(name, b"")) for x in examples)
        default = [self._defaults[name].item()] if name in self._defaults else []
        values = [feature.strings.values or default for feature in features]
        if any(len(each) != 1 for each in values):
            raise ValueError(f"an example does not have one string as its {name}")
        return [each[0] for each in values]


class Classification(_Task):
    def __init__(
        self, inputs: Inputs, defaults: Mapping[str, Any] | None, label_feature: str, labels: Sequence[str]
    ) -> None:
        super().__init__(inputs, defaults, {label_feature: labels})
        self._label_feature, self._names = label_feature, ClassNames(labels)
        self.classes = {ONLY_OUTPUT: InferenceSpec.Classes(names=labels, axis=1)}

    def _made_up_label(self, position: int) -> dict[str, bytes]:
        return {self._label_feature: self._names.names[position % len(self._names.names)].encode()}

    def parse(self, serialized: Symbol) -> dict[str, Symbol]:
        parsed = parse_examples(serialized, self._features, self._defaults)
        labels = look_up(self._names, parsed[self._label_feature])
        return self.inputs.prepare(parsed[self.inputs.feature]) | {"labels": labels}

    def read(self, examples: Sequence[bytes]) -> dict[str, Any]:
        labels = list(map(self._names.number_of, self._strings(examples, self._label_feature)))
        return super().read(examples) | {"labels": torch.tensor(labels)}

    def predict(self, module: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
        return {ONLY_OUTPUT: logits_of(module, batch)}

    def score(self, module: Any, batch: Mapping[str, Any]) -> Score:
        logits, labels = logits_of(module, batch), batch["labels"]
        hits = (logits.argmax(-1) == labels).float()
        return Score(functional.cross_entropy(logits, labels), {"accuracy": (hits.sum(), torch.ones_like(hits).sum())})


class CausalLanguageModeling(_Task):
    def __init__(self, inputs: Inputs, defaults: Mapping[str, Any] | None) -> None:
        super().__init__(inputs, defaults, {})

    def parse(self, serialized: Symbol) -> dict[str, Symbol]:
        return self.inputs.prepare(parse_examples(serialized, self._features, self._defaults)[self.inputs.feature])

    def predict(self, module: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Zeros after a text's end, so that its row does not depend on the other texts."""
        return {ONLY_OUTPUT: logits_of(module, batch).masked_fill(batch["attention_mask"].unsqueeze(-1) == 0, 0)}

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

"""A pretrained model with the task's head and, if asked for, LoRA. The same settings always give the same weights."""

from collections.abc import Set
from typing import Any

import peft
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from fl_client.authoring.hub.settings import CAUSAL_LM, IMAGE_CLASSIFICATION, TEXT_CLASSIFICATION, Settings
from fl_client.authoring.hub.source import Source, explaining
from fl_client.common.errors import InvalidArgumentError

_AUTO_CLASSES = {
    TEXT_CLASSIFICATION: "AutoModelForSequenceClassification",
    CAUSAL_LM: "AutoModelForCausalLM",
    IMAGE_CLASSIFICATION: "AutoModelForImageClassification",
}
_PEFT_TASKS = {TEXT_CLASSIFICATION: "SEQ_CLS", CAUSAL_LM: "CAUSAL_LM"}
_ALPHA_PER_RANK = 2


def check_task(source: Source, task: str) -> None:
    config = source.load(transformers.AutoConfig, "the configuration")
    if type(config) not in getattr(transformers, _AUTO_CLASSES[task])._model_mapping:
        raise InvalidArgumentError(
            f"{source.name} is a {config.model_type} model, which cannot do {task}. Choose another `task=` or model."
        )


def load_model(source: Source, settings: Settings, pad_token_id: int | None) -> Any:
    config = source.load(transformers.AutoConfig, "the configuration")
    own_labels = labels_of(config)
    if settings.task != CAUSAL_LM:
        _set_labels(config, settings.labels or _required(own_labels, source))
    if settings.task == TEXT_CLASSIFICATION:
        config.pad_token_id = pad_token_id  # a decoder classifies by the last token that is not this one
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, found = source.load(
            getattr(transformers, _AUTO_CLASSES[settings.task]),
            f"a model for {settings.task}",
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            attn_implementation="eager",  # the configuration's own choice may name code on the hub
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        head = {name for name, part in model.named_children() if part is not model.base_model and _has_weights(part)}
        new = _new_modules(model, found, head, source)
        _check_label_order(settings, own_labels, has_new_head=bool(new & head))
        if settings.lora is None:
            return model
        return _with_lora(model, source, settings, new if settings.task == CAUSAL_LM else new | head, new)


def labels_of(config: Any) -> tuple[str, ...]:
    return tuple(str(label) for _, label in sorted((config.id2label or {}).items()))


def _has_weights(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _required(labels: tuple[str, ...], source: Source) -> tuple[str, ...]:
    if len(labels) < 2 or labels[0] == "LABEL_0":
        raise InvalidArgumentError(f"{source.name} names no classes. Give yours, as in `labels='spam,ham'`.")
    if len(set(labels)) < len(labels):
        raise InvalidArgumentError(f"Two classes of {source.name} have one name. Give your own: `labels=`.")
    return labels


def _set_labels(config: Any, labels: tuple[str, ...]) -> None:
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: number for number, label in enumerate(labels)}
    config.problem_type = "single_label_classification"


def _check_label_order(settings: Settings, own: tuple[str, ...], *, has_new_head: bool) -> None:
    """A head of the right size is kept, so its classes in another order would start out swapped."""
    if settings.labels and not has_new_head and settings.labels != own:
        given, known = ([label.casefold() for label in labels] for labels in (settings.labels, own))
        if given != known and sorted(given) == sorted(known):
            raise InvalidArgumentError(f"The model knows these classes in the order {','.join(own)}. Give them so.")


def _new_modules(model: Any, found: dict[str, Any], head: Set[str], source: Source) -> set[str]:
    """Those that the files have no fitting weights for. Beyond the head, that may only be a pooler."""
    new = set()
    for key in [*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]:
        top, _, rest = key.partition(".")
        if top not in head and not rest.startswith("pooler."):
            raise InvalidArgumentError(
                f"{source.name} has no weights of the right shape for {key}, so it is no pretrained "
                f"{type(model).__name__}. Check the task, or choose another model."
            )
        new.add(top if top in head else f"{top}.pooler")
    return new


def _with_lora(model: Any, source: Source, settings: Settings, whole: Set[str], new: Set[str]) -> Any:
    """The modules in `whole` are trained as they are."""
    assert settings.lora is not None
    layers = _layers_for_lora(model, whole)
    known = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(model.config.model_type)
    targets = settings.lora_targets or known or list(layers)
    for target in settings.lora_targets or ():
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            choices = ", ".join(sorted({name.rpartition(".")[2] for name in layers}))
            raise InvalidArgumentError(f"The model has no layer {target!r} for LoRA. Its layers are named {choices}.")
    config = peft.LoraConfig(
        task_type=_PEFT_TASKS.get(settings.task),
        r=int(settings.lora),
        lora_alpha=_ALPHA_PER_RANK * int(settings.lora),
        target_modules=targets if isinstance(targets, str) else list(targets),
        modules_to_save=sorted(whole) or None,
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    replaced = [weight for name in new for weight in model.get_submodule(name).parameters()]
    with explaining(f"peft cannot add LoRA to {source.name}", "Name other layers with `lora_targets=`"):
        adapted = peft.get_peft_model(model, config)
    config.base_model_name_or_path, config.revision = source.name, source.revision
    # peft trains copies of these, and keeps the originals unused. Random values there would tie the frozen weights'
    # digest, which an export checks, to this version of PyTorch.
    for weight in replaced:
        weight.detach().zero_()
    return adapted


def _layers_for_lora(model: Any, whole: Set[str]) -> dict[str, Any]:
    def is_adaptable(layer: Any) -> bool:
        return isinstance(layer, torch.nn.Linear | Conv1D) or (isinstance(layer, torch.nn.Conv2d) and layer.groups == 1)

    output = model.get_output_embeddings()
    return {
        name: layer
        for name, layer in model.named_modules()
        if is_adaptable(layer) and layer is not output and not any(f"{name}.".startswith(f"{top}.") for top in whole)
    }

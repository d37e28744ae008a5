"""From a pretrained model to a plan's files, through the PyTorch front end."""

import attrs
import torch

from fl_client.authoring.building import Built
from fl_client.authoring.hub.models import labels_of
from fl_client.authoring.hub.pretrained import Pretrained
from fl_client.authoring.hub.settings import CAUSAL_LM, IMAGE_CLASSIFICATION, Settings
from fl_client.authoring.hub.source import discreetly, explaining
from fl_client.authoring.hub.tasks import CausalLanguageModeling, Classification, logits_of
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch.building import build_files
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike

_DECIDED_BY_THE_TASK = (
    *("loss", "from_logits", "metrics", "weighted_metrics", "loss_weights", "sample_weight", "class_weight"),
    *("label_dtype", "label_shape", "preprocess"),
)
_CHECK_EXAMPLES = 4


def build(model: PathLike, settings: Settings, recipe: Recipe) -> Built:
    for name in _DECIDED_BY_THE_TASK:
        if getattr(recipe, name) not in (None, (), []):
            raise InvalidArgumentError(
                f"The task decides a pretrained model's inputs, loss and metrics. Leave `{name}=` out."
            )
    with discreetly():
        pretrained = Pretrained.load(model, settings)
        task: Classification | CausalLanguageModeling
        if settings.task == CAUSAL_LM:
            task = CausalLanguageModeling(pretrained.inputs, recipe.defaults)
        elif recipe.label == pretrained.inputs.feature:
            raise InvalidArgumentError(f"The input is called {recipe.label!r}. Give the label another name: `label=`.")
        else:
            task = Classification(pretrained.inputs, recipe.defaults, recipe.label, labels_of(pretrained.module.config))
        if settings.task != IMAGE_CLASSIFICATION:
            with explaining(f"The model cannot do {settings.task} from ids and a mask alone"), torch.no_grad():
                _check_masking(pretrained, is_causal=settings.task == CAUSAL_LM)
        if recipe.check_examples is None:
            recipe = attrs.evolve(recipe, check_examples=task.made_up_examples(_CHECK_EXAMPLES))
        return build_files(pretrained.module, task, recipe, notes=settings.as_notes())


def _check_masking(pretrained: Pretrained, *, is_causal: bool) -> None:
    """Faults that the plan would share with PyTorch, so that its own check cannot find them."""
    module, inputs = pretrained.module.eval(), pretrained.inputs
    long, short = inputs.made_up()[:2]
    alone, padded = logits_of(module, inputs.read([short]))[0], logits_of(module, inputs.read([short, long]))[0]
    if not _are_close(padded[: len(alone)], alone):
        raise InvalidArgumentError("Padding on the right changes this model's predictions. Choose another model.")
    if is_causal:
        batch = inputs.read([long])
        start = logits_of(module, {name: x[:, :1] for name, x in batch.items()})
        if not _are_close(logits_of(module, batch)[:, :1], start):
            raise InvalidArgumentError(
                "This model sees the tokens that it is to predict. Choose a decoder, like GPT-2."
            )


def _are_close(got: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool((got - expected).abs().max() <= 1e-4 * (1 + expected.abs().max()))

"""From a server's state to a folder that transformers loads: a PEFT adapter or, without LoRA, the whole model."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from fl_client import checkpoints
from fl_client.authoring.hub.pretrained import Pretrained
from fl_client.authoring.hub.settings import Settings
from fl_client.authoring.hub.source import discreetly
from fl_client.authoring.torch.export import trained_state_dict
from fl_client.common import progress, publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits

_MODEL_CARD = "README.md"
"""peft's is a blank form."""


def export(model: PathLike, state: PathLike | bytes, output: PathLike | None) -> Any:
    publishing.check_destination(output, is_directory=True)
    tensors = checkpoints.load(state, Limits())
    settings = Settings.from_state(tensors)
    if output is not None:
        _check_folder(Path(output), Path(model), is_adapter=settings.lora is not None)
    with discreetly():
        pretrained = Pretrained.load(model, settings)
        trained = trained_state_dict(pretrained.module, tensors)
        if settings.lora is not None:
            _check_base(pretrained.module, trained)
        pretrained.module.load_state_dict(trained)
        if output is not None:
            progress.step("Writing the files")
            _save(pretrained, settings, output)
    return pretrained.module.eval()


def _check_folder(output: Path, source: Path, *, is_adapter: bool) -> None:
    """transformers would mix a model and an adapter that share a folder."""
    other = "config.json" if is_adapter else "adapter_config.json"
    if output.resolve() == source.resolve() or (output / other).exists():
        raise InvalidArgumentError(f"Cannot write to {output}: it holds another model. Choose a new folder.")


def _check_base(module: Any, trained: dict[str, Any]) -> None:
    """Frozen weights that the plan did not embed are in the state, and the adapter will not hold them."""
    for name, own in module.state_dict(keep_vars=True).items():
        if not own.requires_grad and not torch.equal(own, trained[name]):
            raise InvalidArgumentError(
                f"The state's {name} is not the model's, and an adapter cannot hold it. "
                "Use the model that the plan was built from."
            )


def _save(pretrained: Pretrained, settings: Settings, output: PathLike) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with publishing.writing(Path(scratch)):
            # Left to decide about the embeddings, peft would ask the hub.
            options = {} if settings.lora is None else {"save_embedding_layers": False}
            pretrained.module.save_pretrained(scratch, **options)
            pretrained.inputs.preprocessor.save_pretrained(scratch)
        files = (path for path in sorted(Path(scratch).iterdir()) if path.is_file() and path.name != _MODEL_CARD)
        publishing.publish_files(output, ((path.name, path.read_bytes()) for path in files))

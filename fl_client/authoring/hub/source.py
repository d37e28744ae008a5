"""A pretrained model's files, as a folder that holds nothing for transformers to run, unpickle or fetch."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import huggingface_hub
import transformers
from tqdm.auto import tqdm

from fl_client.authoring.hub import SCHEME
from fl_client.common import progress
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.common.files import PathLike

_DOWNLOADED = (
    *("config.json", "model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    *("tokenizer*.json", "vocab.*", "merges.txt", "*.model", "added_tokens.json", "special_tokens_map.json"),
    *("preprocessor_config.json", "processor_config.json"),
)
_REFUSED_SETTINGS = {
    "transformers_weights": "names a file of weights, which may be a pickle",
    "quantization_config": "is for quantised weights. Start from the unquantised model, with `frozen_dtype='int8'`",
}


@attrs.frozen
class Source:
    name: str
    """As transformers would be given it: a name on the hub, or an absolute path."""
    revision: str | None
    folder: Path

    def load(self, auto_class: Any, what: str, **options: Any) -> Any:
        with explaining(f"Cannot load {what} from {self.name}"):
            return auto_class.from_pretrained(self.folder, local_files_only=True, trust_remote_code=False, **options)


class _Download(tqdm):  # type: ignore[type-arg]
    """Takes the place of the hub's progress bars, which would also draw in a pipe, and draws nothing."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["file"] = io.StringIO()
        super().__init__(*arguments, **options)

    def display(self, *_: object, **__: object) -> None:
        if self.unit == "B" and self.desc.startswith("Downloading") and self.n and self.total:
            progress.step("Downloading the model: %sB of %sB", *map(self.format_sizeof, (self.n, self.total)))


def fetch(model: PathLike) -> Source:
    """From `hf://NAME`, `hf://NAME@REVISION` or a folder."""
    if (given := os.fspath(model)).startswith(SCHEME):
        name, _, revision = given.removeprefix(SCHEME).partition("@")
        progress.step("Downloading %s", name)
        with explaining(f"Cannot download {given}", "Check the name and the connection, or give a folder"):
            # Not by transformers, which would ask the hub to convert a model that has no safetensors.
            folder = huggingface_hub.snapshot_download(
                name,
                revision=revision or None,
                allow_patterns=list(_DOWNLOADED),
                ignore_patterns=["*/*"],
                tqdm_class=_Download,
            )
        source = Source(name, revision or None, Path(folder))
    else:
        source = Source(str(Path(model).resolve()), None, Path(model))
    with explaining(f"Cannot read the model in {given}"):
        _check_files(source)
    return source


def _check_files(source: Source) -> None:
    folder = source.folder
    if (folder / "adapter_config.json").exists():
        raise InvalidArgumentError(f"{source.name} holds an adapter. Merge it into its model, and save that.")
    if not (folder / "config.json").is_file():
        raise InvalidArgumentError(
            f"{source.name} has no config.json. Give {SCHEME}NAME, or a folder that save_pretrained has written."
        )
    config = json.loads((folder / "config.json").read_bytes())
    for setting, problem in _REFUSED_SETTINGS.items():
        if config.get(setting):
            raise InvalidArgumentError(f"{setting} in the config.json of {source.name} {problem}.")
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InvalidArgumentError(
            f"transformers does not know the model type {config.get('model_type')!r} of {source.name}, "
            "and code that comes with a model is never run. Try a newer transformers, or another model."
        )
    index = folder / "model.safetensors.index.json"
    files = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    if not all(name.endswith(".safetensors") and (folder / name).is_file() for name in files):
        raise InvalidArgumentError(
            f"{source.name} does not have its weights as safetensors, and other formats can run code. "
            "If you trust it, load it with transformers, and give the folder that save_pretrained writes."
        )


@contextlib.contextmanager
def explaining(failure: str, fix: str = "") -> Iterator[None]:
    """The libraries raise errors of all sorts, some of them pages long."""
    try:
        yield
    except FlClientError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__
        raise InvalidArgumentError(f"{failure}: {cause}." + (f" {fix}." if fix else "")) from error


@contextlib.contextmanager
def discreetly() -> Iterator[None]:
    """Meanwhile the hub's client sends no telemetry, and transformers shows no notes. Both are then as they were."""
    logging, constants = transformers.logging, huggingface_hub.constants
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, constants, "HF_HUB_DISABLE_TELEMETRY", constants.HF_HUB_DISABLE_TELEMETRY)
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        constants.HF_HUB_DISABLE_TELEMETRY = True
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield

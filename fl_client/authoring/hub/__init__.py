"""Pretrained models, on transformers and peft. Only this file and `settings` load without them."""

import os
from pathlib import Path
from typing import Any

SCHEME = "hf://"


def is_pretrained(model: Any) -> bool:
    """Whether `model` is a hub name, or a folder that transformers saved. Keras's folders have a config.json too."""
    if not isinstance(model, str | os.PathLike):
        return False
    is_saved_folder = (Path(model) / "config.json").is_file() and not (Path(model) / "model.weights.h5").exists()
    return is_saved_folder or os.fspath(model).startswith(SCHEME)

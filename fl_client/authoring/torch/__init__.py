"""The front end for PyTorch modules. Only this file loads without the torch extra."""

import os
import re
import sys
from typing import Any

_WEIGHT_FILES = (".pt", ".pt2", ".pth", ".bin", ".pkl", ".ckpt", ".safetensors")
"""They hold no module that we would load, and are refused with the way to give one."""


def is_module(model: Any) -> bool:
    """Whether `model` is a PyTorch module, or a path that is meant for one."""
    if isinstance(model, str | os.PathLike):
        path = os.fspath(model)
        return bool(re.search(r"\.py(:\w*)?$", path)) or path.endswith(_WEIGHT_FILES)
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    is_keras = keras is not None and isinstance(model, keras.Layer)  # on its torch backend, a layer is a module too
    return torch is not None and isinstance(model, torch.nn.Module) and not is_keras

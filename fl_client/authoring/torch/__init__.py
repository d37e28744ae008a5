"""The front end for PyTorch modules. Only this file loads without the torch extra."""

import os
import re
import sys
from typing import Any

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".pkl", ".ckpt")


def is_module(model: Any) -> bool:
    """Whether `model` is a PyTorch module, or a path that is meant for one."""
    if isinstance(model, str | os.PathLike):
        path = os.fspath(model)
        return bool(re.search(r"\.py(:\w*)?$", path)) or path.endswith((*PICKLE_SUFFIXES, ".safetensors"))
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    is_keras = keras is not None and isinstance(model, keras.Layer)  # on its torch backend, a layer is a module too
    return torch is not None and isinstance(model, torch.nn.Module) and not is_keras

"""The names under which a prediction gives a model's outputs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from fl_client.authoring.front_end import ONLY_OUTPUT


def named_tensors(returned: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
    """By keys and fields, or as `output_0`... for a list. A nested one's name is its path, with dots."""
    if is_tensor(returned):
        return {ONLY_OUTPUT: returned}
    parts: Mapping[Any, Any] = {}
    if isinstance(returned, Mapping):
        parts = returned
    elif hasattr(returned, "_asdict"):
        parts = returned._asdict()
    elif isinstance(returned, list | tuple):
        parts = {f"output_{at}": each for at, each in enumerate(returned)}
    elif dataclasses.is_dataclass(returned):
        parts = {field.name: getattr(returned, field.name) for field in dataclasses.fields(returned)}
    return {
        f"{key}.{inner}" if inner else str(key): tensor
        for key, part in parts.items()
        for inner, tensor in named_tensors(part, is_tensor).items()
    }

"""From a server's state back to a module, and its `state_dict` as safetensors."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fl_client import checkpoints
from fl_client.authoring.frozen import MISMATCH_FIX, check_digest
from fl_client.authoring.torch.source import load_module
from fl_client.authoring.torch.tracing import state_of
from fl_client.authoring.torch.trainer import stored_value
from fl_client.common import publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, describe
from fl_client.plan.state_names import DIGEST, is_free_name


def export(model: Any, state: PathLike | bytes, output: PathLike | None) -> Any:
    if output is not None and Path(output).suffix != ".safetensors":
        raise InvalidArgumentError(f"The output's name must end in .safetensors, unlike {os.fspath(output)}.")
    publishing.check_destination(output, is_directory=False)
    module = load_module(model)
    trained = trained_state_dict(module, checkpoints.load(state, Limits()))
    if output is not None:
        # The format cannot tie tensors, and `load_state_dict` wants every key.
        copies = {key: x.clone(memory_format=torch.contiguous_format) for key, x in trained.items()}
        publishing.publish_file(output, safetensors.torch.save(copies, {"format": "pt"}))
    module.load_state_dict(trained)
    return module


def trained_state_dict(module: Any, state: Mapping[str, Tensor]) -> dict[str, Any]:
    """All of the module's keys. The weights that the state lacks were embedded in the plan, and stay the module's."""
    own = state_of(module)
    stored = {key: value for key, value in state.items() if is_free_name(key)}
    missing = [key for key in own if key not in stored]
    if strangers := [key for key in stored if key not in own]:
        raise InvalidArgumentError(f"The state holds {strangers[0]}, which the module lacks. {MISMATCH_FIX}")
    if missing and DIGEST not in state:
        raise InvalidArgumentError(f"The state lacks the module's {missing[0]}. {MISMATCH_FIX}")
    for key, value in stored.items():
        found, expected = (describe(x.dtype, x.shape) for x in (value, stored_value(own[key])))
        if found != expected:
            raise InvalidArgumentError(f"The state's {key} is {found}, but the module's is {expected}. {MISMATCH_FIX}")
    check_digest(state, {x: stored_value(own[x]) for x in missing})
    values = {id(own[key]): torch.tensor(value) for key, value in stored.items()}
    return {key: values.get(id(x), x.detach()) for key, x in module.state_dict(keep_vars=True).items()}

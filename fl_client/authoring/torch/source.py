"""The module and the sample input that a user gives, as objects or as files."""

import contextlib
import inspect
import os
import runpy
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fl_client.authoring.torch.borrowing import summary
from fl_client.common.errors import InvalidArgumentError

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def load_module(model: Any) -> Any:
    module = _made_by(os.fspath(model)) if isinstance(model, str | os.PathLike) else model
    if isinstance(module, torch.jit.ScriptModule) or hasattr(module, "_orig_mod"):
        raise InvalidArgumentError("A plan cannot be built from a scripted or compiled module. Give the original one.")
    for key, tensor in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor):
            raise InvalidArgumentError(f"The module's {key} has no shape yet. Call the module once first.")
        if tensor.device.type != "cpu" or dtype_name(tensor) not in DTYPES:
            raise InvalidArgumentError(
                f"The module's {key} is {dtype_name(tensor)} on {tensor.device}, which a plan cannot hold. "
                "Give module.cpu().float()."
            )
    return module


def _made_by(reference: str) -> Any:
    file, colon, name = reference.rpartition(":")
    if not (colon and name and file.endswith(".py")):
        raise InvalidArgumentError(
            f"{reference} does not say how to make a module, and fl-client unpickles nothing. "
            "Give FILE.py:FUNCTION, where the function returns the module with its weights loaded."
        )
    if not Path(file).is_file():
        raise InvalidArgumentError(f"There is no file {file}.")
    # The seed makes an export find the same frozen weights as the build did.
    with _importing_from(Path(file).resolve().parent), torch.random.fork_rng([]):
        torch.manual_seed(0)
        try:
            found = runpy.run_path(file).get(name)
            module = found if isinstance(found, torch.nn.Module) or not callable(found) else found()
        except Exception as error:  # the user's code
            raise InvalidArgumentError(f"{reference} fails: {summary(error)}") from error
    if not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(f"{file} has no {name} that is a torch.nn.Module, or returns one.")
    return module


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def load_sample(sample: Any, module: Any) -> tuple[dict[str, Any], bool]:
    """The inputs by their features' names, and whether `forward` takes them by name."""
    if sample is None:
        raise InvalidArgumentError("A PyTorch module does not know its inputs. Give a batch of them: `sample_input=`.")
    if isinstance(sample, str | os.PathLike):
        sample = _arrays_in(Path(sample))
    if isinstance(sample, Mapping):
        named = dict(sample)
    elif isinstance(sample, tuple) and len(sample) > 1:
        parameters = inspect.signature(module.forward).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        if len(names) < len(sample):
            raise InvalidArgumentError(f"`sample_input=` has {len(sample)} tensors, but forward names {len(names)}.")
        named = dict(zip(names, sample, strict=False))
    else:
        named = {"x": sample[0] if isinstance(sample, tuple) and sample else sample}
    tensors = {name: _tensor(name, each, module) for name, each in named.items()}
    if len({len(each) for each in tensors.values()}) != 1:
        raise InvalidArgumentError("The tensors of `sample_input=` must all have the batch's size as their first.")
    return tensors, isinstance(sample, Mapping)


def _arrays_in(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidArgumentError(
            f"Cannot read a sample input from {path}. Save one array with numpy.save, or several with numpy.savez."
        ) from None


def _tensor(name: Any, given: Any, module: Any) -> Any:
    tensor = given
    if isinstance(given, np.ndarray) and given.dtype.name in DTYPES:
        is_double = any(each.dtype == torch.float64 for each in module.parameters())
        is_numpy_s_default = given.dtype.name == "float64" and not is_double
        tensor = torch.tensor(given.astype("float32" if is_numpy_s_default else given.dtype.name))
    is_batch = isinstance(tensor, torch.Tensor) and tensor.ndim and tensor.numel() and dtype_name(tensor) in DTYPES
    if not (is_batch and isinstance(name, str)):
        raise InvalidArgumentError(
            f"The sample input {name!r} must be a tensor or array with at least one example along its first axis, "
            f"of one of {', '.join(DTYPES)}. Give several as a tuple, or as a dict by the arguments' names."
        )
    return tensor.detach().cpu()

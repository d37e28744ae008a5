"""Checkpoints as dicts of arrays, read and written without TensorFlow."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import numpy.typing as npt

from fl_client.checkpoints import fcv1, tf_v1
from fl_client.checkpoints.encoding import ALIGNMENT
from fl_client.checkpoints.slices import SavedSlice
from fl_client.checkpoints.stored import StoredCheckpoint
from fl_client.checkpoints.stored import detect_format as detect_format
from fl_client.common.errors import CheckpointError
from fl_client.common.files import PathLike, reason, write_atomically
from fl_client.common.limits import Limits, or_default
from fl_client.common.mapping import Bytes, check_unchanged, release
from fl_client.common.tensors import Tensor, as_tensor

CheckpointFormat: TypeAlias = Literal["tf_v1", "fcv1"]


def read_checkpoint(source: PathLike | bytes, *, limits: Limits | None = None) -> dict[str, Tensor]:
    """Reads a TF v1, appended-slices or FCv1 checkpoint, from a path or from its bytes.

    Strings come back as `object` arrays of `bytes`. Raises `CheckpointError` if the file is
    missing or damaged.
    """
    stored = load(source, or_default(limits))
    tensors = copied(stored)
    check_unchanged([stored.content])
    return tensors


def write_checkpoint(
    path: PathLike, tensors: Mapping[str, npt.ArrayLike], *, format: CheckpointFormat = "tf_v1"
) -> None:
    """Writes `tensors` atomically. TensorFlow reads the default format."""
    content = encode(tensors, format)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise CheckpointError(f"Cannot write checkpoint {os.fspath(path)}: {reason(error)}.") from error


def read_file(path: PathLike, limits: Limits) -> Bytes:
    """The file's content, mapped if it is large."""
    try:
        return limits.view(Path(path), "checkpoint_bytes", f"Checkpoint {path}", CheckpointError)
    except OSError as error:
        hint = " Name the .ckp file inside it." if isinstance(error, IsADirectoryError) else ""
        if Path(f"{os.fspath(path)}.index").exists():
            hint = " That is the prefix of a TF v2 checkpoint; save its tensors with fl_client.write_checkpoint."
        raise CheckpointError(f"Cannot read checkpoint {os.fspath(path)}: {reason(error)}.{hint}") from error


def load(source: PathLike | bytes, limits: Limits) -> StoredCheckpoint:
    """Opens a checkpoint without reading its tensors."""
    if not isinstance(source, bytes):
        return StoredCheckpoint(read_file(source, limits), os.fspath(source))
    limits.check("checkpoint_bytes", len(source), "The checkpoint", CheckpointError)
    return StoredCheckpoint(source, "The data")


def decode(content: Bytes, label: str) -> dict[str, Tensor]:
    """Every tensor, checked and aligned. They may be read-only views of `content`."""
    return {name: x if x.flags.aligned else x.copy() for name, x in StoredCheckpoint(content, label).items()}


def copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Arrays that the caller may keep and change."""
    copies = {}
    for name, tensor in tensors.items():
        copies[name] = tensor.copy()
        release(tensor)
    return copies


def encode(
    tensors: Mapping[str, npt.ArrayLike], format: CheckpointFormat = "tf_v1", alignment: int = ALIGNMENT
) -> bytes:
    if format not in ("tf_v1", "fcv1"):
        raise CheckpointError(f"format must be 'tf_v1' or 'fcv1', not {format!r}.")
    arrays = as_tensors(tensors)
    try:
        if format == "fcv1":
            return fcv1.encode(arrays)
        return tf_v1.encode((SavedSlice.whole(name, array) for name, array in arrays.items()), alignment)
    except ValueError as error:
        raise CheckpointError(f"Cannot write the checkpoint: {error}.") from error


def as_tensors(values: Mapping[str, npt.ArrayLike]) -> dict[str, Tensor]:
    return {name: _checked_tensor(name, value) for name, value in values.items()}


def _checked_tensor(name: object, value: npt.ArrayLike) -> Tensor:
    if not isinstance(name, str):
        raise CheckpointError(f"A tensor's name must be a str, not {name!r}.")
    try:
        return as_tensor(value)
    except ValueError as error:
        raise CheckpointError(f"Tensor {name!r} is not a rectangular array: {error}.") from error

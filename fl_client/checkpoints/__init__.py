"""Checkpoints as dicts of arrays, read and written without TensorFlow."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import numpy.typing as npt
from google.protobuf.message import DecodeError

from fl_client.checkpoints import appended, fcv1, table, tf_v1
from fl_client.checkpoints.slices import SavedSlice, assemble
from fl_client.common.errors import CheckpointError
from fl_client.common.files import PathLike, reason, write_atomically
from fl_client.common.limits import Limits, or_default
from fl_client.common.mapping import Bytes
from fl_client.common.tensors import Tensor, as_tensor

CheckpointFormat: TypeAlias = Literal["tf_v1", "fcv1"]


def read_checkpoint(source: PathLike | bytes, *, limits: Limits | None = None) -> dict[str, Tensor]:
    """Reads a TF v1, appended-slices or FCv1 checkpoint, from a path or from its bytes.

    Strings come back as `object` arrays of `bytes`. Raises `CheckpointError` if the file is
    missing or damaged.
    """
    return {name: tensor.copy() for name, tensor in load(source, or_default(limits)).items()}


def write_checkpoint(
    path: PathLike, tensors: Mapping[str, npt.ArrayLike], *, format: CheckpointFormat = "tf_v1"
) -> None:
    """Writes `tensors` atomically. TensorFlow reads the default format."""
    content = encode(tensors, format)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise CheckpointError(f"Cannot write checkpoint {os.fspath(path)}: {reason(error)}.") from error


def detect_format(content: Bytes) -> Literal["tf_v1", "appended_slices", "fcv1"] | None:
    if content[: len(fcv1.MAGIC)] == fcv1.MAGIC:
        return "fcv1"
    if content[-len(table.MAGIC) :] == table.MAGIC:
        return "tf_v1"
    return "appended_slices" if appended.is_appended(content) else None


def read_file(path: PathLike, limits: Limits) -> bytes:
    try:
        return limits.read(Path(path), "checkpoint_bytes", f"Checkpoint {path}", CheckpointError)
    except OSError as error:
        hint = " Name the .ckp file inside it." if isinstance(error, IsADirectoryError) else ""
        if Path(f"{os.fspath(path)}.index").exists():
            hint = " That is the prefix of a TF v2 checkpoint; save its tensors with fl_client.write_checkpoint."
        raise CheckpointError(f"Cannot read checkpoint {os.fspath(path)}: {reason(error)}.{hint}") from error


def load(source: PathLike | bytes, limits: Limits) -> dict[str, Tensor]:
    """Like `read_checkpoint`, but the arrays may be read-only."""
    if not isinstance(source, bytes):
        return decode(read_file(source, limits), os.fspath(source))
    limits.check("checkpoint_bytes", len(source), "The checkpoint", CheckpointError)
    return decode(source, "The data")


def decode(content: bytes, label: str) -> dict[str, Tensor]:
    format = detect_format(content)
    if format is None:
        raise CheckpointError(f"{label} is not a TF v1 or FCv1 checkpoint, or it is cut short. Give a whole .ckp file.")
    try:
        if format == "fcv1":
            return fcv1.decode(content)
        return assemble(tf_v1.decode(content) if format == "tf_v1" else appended.decode(content))
    except (ValueError, DecodeError) as error:
        raise CheckpointError(f"{label} is a corrupt checkpoint: {error}. Get a fresh copy.") from error


def encode(tensors: Mapping[str, npt.ArrayLike], format: CheckpointFormat = "tf_v1") -> bytes:
    if format not in ("tf_v1", "fcv1"):
        raise CheckpointError(f"format must be 'tf_v1' or 'fcv1', not {format!r}.")
    arrays = as_tensors(tensors)
    try:
        if format == "fcv1":
            return fcv1.encode(arrays)
        return tf_v1.encode(SavedSlice.whole(name, array) for name, array in arrays.items())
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

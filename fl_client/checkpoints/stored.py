"""A checkpoint's tensors without a copy of them: read where they lie, or saved as they are."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from google.protobuf.message import DecodeError

from fl_client.checkpoints import appended, fcv1, table, tf_v1
from fl_client.checkpoints.slices import SavedSlice, StoredSlice, TensorType, join
from fl_client.common.errors import CheckpointError
from fl_client.common.mapping import Bytes
from fl_client.common.tensors import Tensor


def detect_format(content: Bytes) -> Literal["tf_v1", "appended_slices", "fcv1"] | None:
    if content[: len(fcv1.MAGIC)] == fcv1.MAGIC:
        return "fcv1"
    if content[-len(table.MAGIC) :] == table.MAGIC:
        return "tf_v1"
    return "appended_slices" if appended.is_appended(content) else None


class StoredCheckpoint(Mapping[str, Tensor]):
    """Checks and decodes a tensor when it is first asked for, and raises `CheckpointError` if it is damaged.

    A large tensor of floats is a read-only view of `content`. It is unaligned if the file has it so.
    """

    def __init__(self, content: Bytes, label: str) -> None:
        self.content, self._label = content, label
        self._slices: dict[str, list[StoredSlice]] = {}
        self._tensors: dict[str, Tensor] = {}
        if (format := detect_format(content)) is None:
            raise CheckpointError(
                f"{label} is not a TF v1 or FCv1 checkpoint, or it is cut short. Give a whole .ckp file."
            )
        with self._reading():
            for part in {"fcv1": _scan_fcv1, "tf_v1": tf_v1.scan, "appended_slices": appended.scan}[format](content):
                self._slices.setdefault(part.name, []).append(part)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            with self._reading():
                self._tensors[name] = join(name, [part.read() for part in self._slices[name]])
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._slices

    def __iter__(self) -> Iterator[str]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return StoredCheckpoint, (pickle.PickleBuffer(self.content), self._label)

    def verified(self) -> "StoredCheckpoint":
        """Checks every tensor now."""
        for name in self:
            self[name]
        return self

    def types(self) -> dict[str, TensorType]:
        return {name: parts[0].tensor_type for name, parts in self._slices.items()}

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, DecodeError) as error:
            raise CheckpointError(f"{self._label} is a corrupt checkpoint: {error}. Get a fresh copy.") from error


def _scan_fcv1(content: Bytes) -> list[StoredSlice]:
    return [StoredSlice.of(SavedSlice.whole(name, tensor)) for name, tensor in fcv1.decode(content).items()]


def types_of(tensors: Mapping[str, Tensor]) -> dict[str, TensorType]:
    """The dtypes and shapes, without reading any stored tensor."""
    if isinstance(tensors, StoredCheckpoint):
        return tensors.types()
    return {name: TensorType(tensor.dtype, tensor.shape) for name, tensor in tensors.items()}


class SavedFile:
    """A file's content as pieces, which may be the very arrays that were saved. They are joined only on demand."""

    def __init__(self, *pieces: Bytes, tensors: Mapping[str, Tensor] | None = None) -> None:
        """`tensors` are what the pieces decode to, if that is known."""
        self.pieces, self._tensors = pieces, tensors

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def __bytes__(self) -> bytes:
        content = b"".join(self.pieces)
        self.pieces, self._tensors = (content,), None  # so that it is held once
        return content

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[bytes]]:
        return SavedFile, (bytes(self),)

    def tensors(self, label: str) -> Mapping[str, Tensor]:
        """Its tensors, which must not be changed."""
        if (tensors := self._tensors) is None:
            pieces = self.pieces
            tensors = self._tensors = StoredCheckpoint(pieces[0] if len(pieces) == 1 else bytes(self), label)
        return tensors

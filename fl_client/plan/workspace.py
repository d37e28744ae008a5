"""The files of one run: a private scratch folder, and the inputs that the host gave it.

The graph writes only to scratch. The runner publishes the result, and only after a success.
"""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fl_client import checkpoints
from fl_client.common import limits
from fl_client.common.errors import CancelledError, CheckpointError, ComputationError, KernelError
from fl_client.common.files import reason, scratch_directory, sweep
from fl_client.common.tensors import Tensor

SCRATCH_PREFIX = "fl-client-run-"
_BYTES_PER_ENTRY = 256
"""What a file or folder counts for beside its content, so that their number is bounded too."""
_sweep_once = functools.cache(functools.partial(sweep, prefix=SCRATCH_PREFIX))


class Workspace:
    """Paths arrive as a graph computed them, and may come from examples: errors do not quote them."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._has_ended = False
        self._sizes: dict[Path, int] = {}
        self._written = 0
        self._inputs: list[Path] = []
        self._checkpoints: dict[bytes, Mapping[str, Tensor]] = {}
        self._unwritten_input: Mapping[str, Tensor] | None = None
        self.input_checkpoint = scratch / "input.ckp"
        self.output_checkpoint = scratch / "update.ckp"
        self.output_directory = scratch / "output"

    @classmethod
    @contextlib.contextmanager
    def create(cls) -> Iterator["Workspace"]:
        with contextlib.ExitStack() as stack:
            try:
                _sweep_once(parent := Path(tempfile.gettempdir()))
                workspace = cls(stack.enter_context(scratch_directory(parent, SCRATCH_PREFIX)))
            except OSError as error:
                raise ComputationError(
                    f"Cannot make a scratch folder: {reason(error)}. Free up or set TMPDIR."
                ) from error
            try:
                yield workspace
            finally:
                workspace._has_ended = True

    def allow_reading(self, path: Path) -> Path:
        self._inputs.append(path.resolve())
        return self._inputs[-1]

    def set_input_checkpoint(self, tensors: Mapping[str, Tensor]) -> None:
        """It stays in memory unless something needs it as a file."""
        self._checkpoints[bytes(self.input_checkpoint)] = self._unwritten_input = tensors

    def put(self, name: str, content: bytes) -> Path:
        """A file for the graph to find, or an empty one for it to fill."""
        self.write(bytes(path := self._scratch / name), content)
        return path

    def put_slice(self, content: bytes) -> Path:
        """Each has a name of its own, since a graph may hold several paths at once. It is no output of the plan's."""
        with self._open(bytes(self._scratch / f"slice-{os.urandom(8).hex()}"), "write") as file:
            file.write_bytes(content)
        return file

    def _write_input_checkpoint(self) -> None:
        if self._unwritten_input is not None:
            self.input_checkpoint.write_bytes(checkpoints.encode(self._unwritten_input))
            self._unwritten_input = None

    def read_checkpoint(self, path: bytes) -> Mapping[str, Tensor]:
        if path in self._checkpoints:
            return self._checkpoints[path]
        try:
            tensors = checkpoints.decode(self.read(path, "checkpoint_bytes"), "the file")
        except CheckpointError as error:
            raise KernelError(str(error)) from None
        # A plan restores tensor by tensor, so the latest file is worth keeping.
        self._forget_checkpoints()
        self._checkpoints[path] = tensors
        return tensors

    def read(self, path: bytes, limit: str = "tensor_bytes") -> bytes:
        with self._open(path, "read") as file:
            return limits.read_within(file, limit, "the file", KernelError)

    def write(self, path: bytes, content: bytes) -> None:
        with self._open(path, "write") as file:
            self._account(file, len(content))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

    def append(self, path: bytes, content_at: Callable[[int], bytes]) -> None:
        """`content_at` gets the offset at which its result will start."""
        with self._open(path, "write") as file, file.open("ab") as stream:
            content = content_at(stream.tell())
            self._account(file, stream.tell() + len(content))
            stream.write(content)

    def delete_file(self, path: bytes) -> None:
        with self._open(path, "delete") as file, contextlib.suppress(OSError):
            file.unlink()
            self._written -= self._sizes.pop(file, 0)

    def delete_directory(self, path: bytes, *, recursively: bool) -> None:
        with self._open(path, "delete") as directory, contextlib.suppress(OSError):
            if recursively:
                for file in directory.rglob("*"):
                    self._written -= self._sizes.pop(file, 0)
                shutil.rmtree(directory)
            else:
                directory.rmdir()

    def _account(self, file: Path, size: int) -> None:
        size += _BYTES_PER_ENTRY * (len(file.parts) - len(self._scratch.parts))
        self._written += size - self._sizes.get(file, 0)
        self._sizes[file] = size
        limits.check("output_bytes", self._written, "what the plan writes", KernelError)

    def _forget_checkpoints(self) -> None:
        kept = bytes(self.input_checkpoint)
        self._checkpoints = {path: tensors for path, tensors in self._checkpoints.items() if path == kept}

    @contextlib.contextmanager
    def _open(self, path: bytes, action: str) -> Iterator[Path]:
        if self._has_ended:  # an abandoned computation must not bring the folder back
            raise CancelledError("The run has ended.")
        target = Path(os.path.realpath(os.fsdecode(path)))
        in_scratch = self._scratch in target.parents
        if not (in_scratch or (action == "read" and any(map(target.is_relative_to, self._inputs)))):
            raise KernelError(f"a plan may not {action} files outside those of its run")
        try:
            if target == self.input_checkpoint:
                self._write_input_checkpoint()
            if action != "read":
                self._forget_checkpoints()
                if target == self.input_checkpoint:
                    self._checkpoints.clear()
            yield target
        except OSError as error:
            raise KernelError(f"cannot {action} the file: {reason(error)}") from None

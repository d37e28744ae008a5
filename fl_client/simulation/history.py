"""Each round as one step of an ADIOS2 BP file."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fl_client import checkpoints
from fl_client.common import extras
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.server.coordinator import ClosedRound

FORMAT_VERSION = 1
_VERSION = "fl_client_history_version"
_BUFFER_BYTES = 16 << 20


@contextlib.contextmanager
def open_history(
    path: Path, parameters: Mapping[str, str], rounds_done: int, with_weights: bool
) -> Iterator[Callable[[ClosedRound], None]]:
    """A step is written before its round is committed, so any step past `rounds_done` is dropped."""
    adios2 = extras.require("adios2", extra="history", purpose="A history file")
    with _explained(path):
        kept = _steps_to_keep(adios2, path, rounds_done)
        adios = adios2.Adios()
        io = adios.declare_io("history")
        io.set_engine("BP5")
        defaults = {"Profile": "On", "BufferChunkSize": str(_BUFFER_BYTES)}
        io.set_parameters({**defaults, **parameters, **({"AppendAfterSteps": str(kept)} if kept else {})})
        stream = adios2.Stream(io, str(path), "a" if kept else "w")

    def write_step(closed: ClosedRound) -> None:
        with _explained(path):
            stream.begin_step()
            stream.write_attribute(_VERSION, str(FORMAT_VERSION))
            buffered = 0
            for name, value in _variables(closed, with_weights).items():
                _write(stream, name, value)
                if (buffered := buffered + value.nbytes) >= _BUFFER_BYTES:
                    stream.engine.perform_data_write()
                    buffered = 0
            stream.end_step()

    with contextlib.closing(stream):
        yield write_step


def _variables(closed: ClosedRound, with_weights: bool) -> dict[str, Tensor]:
    result, weights = closed.result, checkpoints.decode(closed.output.state, "The state") if with_weights else {}
    variables = {"round": np.array(result.round), "applied": np.array(result.applied)}
    variables |= {f"outcomes/{name}": np.array(count) for name, count in result.outcomes.items()}
    for prefix, group in (("metrics/", closed.output.metrics), ("evaluation/", closed.scores), ("weights/", weights)):
        variables |= {prefix + name.removeprefix(prefix): value for name, value in group.items()}
    return variables


def _write(stream: Any, name: str, value: Tensor) -> None:
    """ADIOS2 has no bool, half or array of strings."""
    if value.dtype.hasobject:
        if not value.ndim:
            stream.write(name, value.item().decode(errors="backslashreplace"))
        return
    stored = np.array(value, {"bool": np.uint8, "float16": np.float32}.get(value.dtype.name), order="C")
    stream.write(name, stored, list(stored.shape), [0] * stored.ndim, list(stored.shape))


def _steps_to_keep(adios2: Any, path: Path, rounds_done: int) -> int:
    if not path.exists():
        return 0
    rounds = []
    if (path / "md.0").is_file() and (path / "md.0").stat().st_size:
        with adios2.FileReader(str(path)) as reader:
            if _VERSION in reader.available_attributes() and int(reader.read_attribute(_VERSION)) > FORMAT_VERSION:
                raise InvalidArgumentError(f"{path} is from a newer fl-client. Upgrade, or choose another name.")
            if "round" in (variables := reader.available_variables()):
                count = int(variables["round"]["AvailableStepsCount"])
                rounds = np.ravel(reader.read("round", step_selection=[0, count])).tolist()
    is_unused = (path / "md.0").is_file() and not (path / "md.0").stat().st_size
    if not is_unused and not (rounds and rounds[-1] <= rounds_done + 1):
        raise InvalidArgumentError(f"{path} is not this simulation's history, and would be lost. Choose another name.")
    return sum(number <= rounds_done for number in rounds)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, OSError) as error:
        detail = " ".join(str(error).replace("\x1b", " ").split()).rpartition(" : ")[2].removesuffix("[0m").strip()
        raise InvalidArgumentError(f"ADIOS2 cannot write {path}: {detail}") from error

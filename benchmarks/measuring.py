"""Measures whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence

import attrs

# Some machines set these to work around old OpenBLAS builds; they slow a current one.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


@attrs.frozen
class Measurement:
    seconds: float
    peak_megabytes: float
    output: str


def measure(command: Sequence[object]) -> Measurement:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This command failed: {' '.join(map(str, command))}")
    return Measurement(
        time.perf_counter() - started, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10), output
    )


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")

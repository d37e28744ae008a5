"""Trains real pretrained models with LoRA: a step and a round beside transformers' own, and a served fleet.

It needs the torch extra, and downloads the models. The devices and the server run on an install without PyTorch.
Dropout is switched off on both sides, since the two would draw different numbers. Times are CPU time, and a
round runs on one thread.
"""

import argparse
import contextlib
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import transformers

import fl_client
from benchmarks.measuring import measure, one_of, print_heading, print_row
from benchmarks.pretrained_data import MAX_LENGTH, WORKLOADS, Row, Workload
from benchmarks.pretrained_transformers import RUNS, Adapted
from fl_client.authoring.hub import source
from fl_client.opstats.store import OpStatsStore
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example

RANK, DEVICES = 8, 2
TIMING = ("--runs", RUNS, "--threads", 1, "--cpu-time")
POPULATION = ("--population", "app/pretrained")


def without_dropout(name: str, folder: Path) -> Path:
    with source.discreetly():
        downloaded = source.fetch(f"hf://{name}").folder
    folder.mkdir()
    for path in downloaded.iterdir():
        if path.name != "config.json":
            (folder / path.name).symlink_to(path)
    config = json.loads((downloaded / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {key: 0.0 for key in config if "drop" in key}))
    return folder


def write_share(workload: Workload, rows: list[Row], device: int, folder: Path) -> Path:
    size, path = workload.batch_size * workload.steps, folder / f"share-{device}.tfrecord"
    write_records(path, [example(**row) for row in rows[device * size : (device + 1) * size]])
    return path


def serve(workload: Workload, folder: Path, shares: list[Path], python: Path) -> list[int]:
    """The bytes that a device downloads for each round."""
    (folder / "policy.toml").write_text("min_examples = 1\n")
    with contextlib.ExitStack() as stack:

        def start(*arguments: object, **options: Any) -> "subprocess.Popen[str]":
            command = list(map(str, [python, "-m", "fl_client", *arguments, *POPULATION]))
            process = stack.enter_context(subprocess.Popen(command, text=True, **options))
            stack.callback(process.terminate)
            return process

        task = ["--clients-per-round", DEVICES, "--rounds", workload.rounds, "--output", folder / "run"]
        server = start("serve", folder / "server_plan.pb", *task, "--port", 0, "--json", stdout=subprocess.PIPE)
        assert server.stdout is not None
        url = json.loads(server.stdout.readline())["url"]
        for number, share in enumerate(shares):
            files = [
                "--examples",
                share,
                "--state-dir",
                folder / f"device-{number}",
                "--policy",
                folder / "policy.toml",
            ]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            start("check-in", "--server", url, *files, "--threads", 1, "--forever", **quiet)
        try:
            server.communicate(timeout=900)
        except subprocess.TimeoutExpired:
            sys.exit(f"The rounds of {workload.name} did not end. None does if training diverges on every device.")
    downloads = [0]  # a check-in that gets no task counts towards the next round
    for run in OpStatsStore(folder / "device-0").read().runs:
        downloads[-1] += run.network.bytes_downloaded
        if run.network.bytes_uploaded > 100_000:
            downloads.append(0)
    return downloads[:-1]


def compare_step(workload: Workload, folder: Path, rows: list[Row]) -> str:
    """From the trained state, since a new adapter's first half gets no gradient."""
    batch, checkpoint = rows[: workload.batch_size], folder / "run" / "checkpoint.ckp"
    update = fl_client.run_plan(folder / "plan.pb", checkpoint=checkpoint, examples=batch, threads=1).update
    expected = Adapted(workload, folder / "last").round(batch)
    ours, misses = difference({key: update[f"delta/{key}"] for key in expected}, expected)
    if not misses:
        return f"{ours:.0e}"
    own, own_misses = difference(Adapted(workload, folder / "last", "float64").round(batch), expected)
    return f"{ours:.0e}, and {misses} of {len(expected)} tensors miss (its own in float64: {own:.0e}, and {own_misses})"


def difference(got: dict[str, Any], expected: dict[str, Any]) -> tuple[float, int]:
    """The error's L2 norm over the step's, and how many tensors miss the reference cases' allowance."""
    errors = {key: got[key] - x for key, x in expected.items()}
    misses = sum(not np.abs(errors[key]).max() <= 2e-3 * np.abs(x).max() + 1e-6 for key, x in expected.items())
    error, size = (math.hypot(*map(np.linalg.norm, each.values())) for each in (errors, expected))
    return error / size, misses


def timed(*command: object) -> list[str]:
    measured = json.loads(measure(command).output)
    first, *later = measured["seconds"]
    return [f"{first:.2f} s, {min(later):.2f} s", f"{measured['peak_megabytes']:,.0f} MB"]


def benchmark(name: str, folder: Path, python: Path) -> tuple[list[object], list[object]]:
    workload = WORKLOADS[name]
    model, rows = without_dropout(workload.name, folder / "model"), workload.rows()
    started = time.process_time()
    built = fl_client.build_plan(
        model,
        task=workload.task,
        labels=workload.labels,
        lora=RANK,
        max_length=MAX_LENGTH if "text" in rows[0] else None,
        batch_size=workload.batch_size,
        learning_rate=workload.learning_rate,
        output=folder,
    )
    build_seconds = time.process_time() - started
    training, held_out = rows[: -workload.held_out], rows[-workload.held_out :]
    shares = [write_share(workload, training, device, folder) for device in range(DEVICES)]
    first, *later = serve(workload, folder, shares, python)
    scores = []
    for state, adapter in ((built.server_state, "first"), (folder / "run" / "server_state.ckp", "last")):
        fl_client.export_model(model, state, output=folder / adapter)
        scores.append(Adapted(workload, folder / adapter).score(held_out))
    error = compare_step(workload, folder, rows)
    ours = timed(python, "-m", "benchmarks.networks.time_plan", folder, "--examples", shares[0], *TIMING)
    theirs = timed(sys.executable, "-m", "benchmarks.pretrained_transformers", name, folder / "first")
    size = f"{workload.steps} of {workload.batch_size}"
    return (
        [name, f"{build_seconds:.0f} s", error, size, ours[0], theirs[0], ours[1], theirs[1]],
        [name, workload.rounds, *scores, f"{first / 1e6:,.1f} MB", f"{max(later) / 1e6:.2f} MB"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=one_of(WORKLOADS), help="default: all")
    parser.add_argument(
        "--device-python",
        required=True,
        type=Path,
        help="of an install with the extras checkin, images, serve and text",
    )
    arguments = parser.parse_args()
    if not subprocess.run([arguments.device_python, "-c", "import torch"], capture_output=True).returncode:
        sys.exit("The devices' install must not have PyTorch.")
    transformers.logging.disable_progress_bar()
    results = []
    for name in arguments.names or WORKLOADS:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(benchmark(name, Path(scratch), arguments.device_python))
    rounds = ("Our round: first, later", "transformers'", "Our memory", "transformers'")
    print_heading("Model", "Build", "A step's difference", "Batches", *rounds)
    for row, _ in results:
        print_row(*row)
    print_heading("Model", "Rounds", "Held out, before", "After", "First download", "Later ones, at most")
    for _, row in results:
        print_row(*row)


if __name__ == "__main__":
    main()

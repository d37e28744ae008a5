"""The simulator's accuracy, speed beside Flower's and memory, and the time to merge a fleet."""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fl_client
from benchmarks.flower_baseline import CLIENTS, CLIENTS_PER_ROUND
from benchmarks.measuring import Measurement, measure, print_heading, print_row
from fl_client.common.tensors import Tensor, strings
from fl_client.runtime.kernels import convolution, pooling
from fl_client.runtime.kernels.parsing import parse_fixed_length
from fl_client.simulation import ray_cluster
from fl_client.stores.formats.tfrecord import read_records, write_records

ROUNDS, FLOWER_ROUNDS = 20, 6
DIGITS = Path(__file__).parents[1] / "plans" / "digits"
COMMAND = [sys.executable, "-m", "fl_client"]


def images(path: Path) -> list[Tensor]:
    keys, defaults = strings([b"x", b"y"]), (np.zeros(0, np.float32), np.zeros(0, np.int64))
    return parse_fixed_length(
        strings(read_records(path)), keys[:0], keys[:0], keys, keys[:0], *defaults, dense_shapes=((28, 28, 1), ())
    )


def accuracy(checkpoint: Path, x: Tensor, y: Tensor) -> float:
    """The network's forward pass. Its layers are told apart by their shapes."""
    weights = {tensor.shape: tensor for tensor in fl_client.read_checkpoint(checkpoint).values()}
    for shape in ((5, 5, 1, 32), (5, 5, 32, 64)):
        x = np.maximum(
            convolution.convolve(x, weights[shape], strides=(1,) * 4, padding="SAME") + weights[shape[-1:]], 0
        )
        x = pooling.max_pool(x, ksize=(1, 2, 2, 1), strides=(1, 2, 2, 1), padding="SAME")
    hidden = np.maximum(x.reshape(len(x), -1) @ weights[3136, 512] + weights[512,], 0)
    return float(((hidden @ weights[512, 10] + weights[10,]).argmax(1) == y).mean())


def simulate(folder: Path, examples: Path, output: Path, clients: int, each_round: int, rounds: int) -> Measurement:
    sizes = [f"--clients={clients}", f"--clients-per-round={each_round}", f"--rounds={rounds}"]
    return measure(
        [*COMMAND, "simulate", folder / "server_plan.pb", f"--examples={examples}", *sizes, f"--output={output}"]
    )


def scale(scratch: Path) -> None:
    print_heading("Digits, 16 examples a client", "Clients a round", "Peak memory of the largest process")
    for clients, each_round in ((1000, 100), (10_000, 100), (1000, 1000)):
        write_records(
            scratch / "many",
            itertools.islice(itertools.cycle(read_records(DIGITS / "examples.tfrecord")), 16 * clients),
        )
        run = simulate(DIGITS, scratch / "many", output := scratch / f"{clients}-{each_round}", clients, each_round, 3)
        print_row(f"{clients:,} clients", f"{each_round:,}", f"{run.peak_megabytes:.0f} MB")
    merging = measure([*COMMAND, "fleet", output / "devices", f"--output={scratch}/fleet.db"])
    print(f"\nMerging 1,000 stores of 3 runs each, with the report: {merging.seconds:.1f} s")


def against_flower(kit: Path, flower_python: str, scratch: Path) -> None:
    case, training, ends = kit / "cases" / "android-cnn-train", kit / "mnist" / "train.tfrecord.gz", []
    started = time.time()
    fl_client.simulate(
        case / "server_plan.pb",
        state=case / "server_state.ckp",
        examples=training,
        clients=CLIENTS,
        clients_per_round=CLIENTS_PER_ROUND,
        rounds=ROUNDS,
        output=scratch / "cnn",
        on_round=lambda _: ends.append(time.time()),
    )
    seconds, score = (
        time.time() - started,
        accuracy(scratch / "cnn/checkpoint.ckp", *images(kit / "mnist/test.tfrecord.gz")),
    )
    print(f"\nandroid-cnn-train: {score:.1%} test accuracy after {ROUNDS} rounds, in {seconds:.0f} s")
    x, y = images(training)
    np.savez(scratch / "images.npz", x=x, y=y)
    with ray_cluster.loopback_environment(scratch):
        arguments = [scratch / "images.npz", FLOWER_ROUNDS, json.dumps(ray_cluster.LOCAL_CLUSTER)]
        flower = measure([flower_python, "-m", "benchmarks.flower_baseline", *arguments])
    ours, theirs = (
        CLIENTS_PER_ROUND / np.median(np.diff(each)) for each in (ends, json.loads(flower.output.splitlines()[-1]))
    )
    print_heading("", "fl-client", "Flower with Keras", "Speed")
    print_row("client updates a second", f"{ours:.1f}", f"{theirs:.2f}", f"{ours / theirs:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, required=True, help="a folder with cases/ and mnist/")
    parser.add_argument("--flower-python", required=True, help="a Python that has flwr[simulation] and TensorFlow")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        scale(Path(scratch))  # first, since a child starts with its parent's peak memory
        against_flower(arguments.kit, arguments.flower_python, Path(scratch))


if __name__ == "__main__":
    main()

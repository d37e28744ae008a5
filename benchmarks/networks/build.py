"""Builds the plans that the benchmarks of networks run, each in a folder of its own. Needs the tensorflow extra."""

import argparse
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import layers

import fl_client
from benchmarks.measuring import one_of
from benchmarks.networks.in_keras import NETWORKS
from benchmarks.networks.workloads import LEARNING_RATE, PADDED_BATCH_SIZE, PLANS, WORKLOADS

build_classifier = functools.partial(
    fl_client.build_plan, loss="sparse_categorical_crossentropy", learning_rate=LEARNING_RATE
)


def build_workload(name: str, folder: Path) -> None:
    workload = WORKLOADS[name]
    inputs = keras.Input(workload.input_shape, dtype="int64" if workload.vocabulary else "float32")
    model = keras.Model(inputs, NETWORKS[name](inputs, workload))
    build_classifier(
        model,
        optimizer=workload.optimizer,
        batch_size=workload.batch_size,
        embed_frozen=True,
        frozen_dtype=workload.frozen_dtype,
        output=folder,
    )
    np.savez(folder / "examples.npz", **workload.examples())
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    (folder / "weights.json").write_text(json.dumps({"all": model.count_params(), "trained": trained}))


def build_large_dense(folder: Path) -> None:
    """For `benchmarks.weight_copies`: nearly all of its memory is weights."""
    hidden = [layers.Dense(4096, activation="relu") for _ in range(3)]
    build_classifier(keras.Sequential([keras.Input([4000]), *hidden, layers.Dense(10)]), batch_size=8, output=folder)
    np.savez(folder / "examples.npz", x=np.random.default_rng(0).random((32, 4000), np.float32), y=np.arange(32) % 10)


def build_padded_lstm(folder: Path) -> None:
    """For `benchmarks.sequence_lengths`, which makes the examples. A batch is padded to its longest sequence."""
    tokens = keras.Input([None], dtype="int64")
    model = keras.Sequential([tokens, layers.Embedding(2000, 64), layers.LSTM(128), layers.Dense(4)])
    build_classifier(model, batch_size=PADDED_BATCH_SIZE, output=folder)


BUILDERS: dict[str, Callable[[Path], None]] = {
    **{name: functools.partial(build_workload, name) for name in WORKLOADS},
    "large-dense": build_large_dense,
    "padded-lstm": build_padded_lstm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=Path, default=PLANS, help="where to put them")
    parser.add_argument("names", nargs="*", type=one_of(BUILDERS), help="the networks (default: all)")
    arguments = parser.parse_args()
    for name in arguments.names or BUILDERS:
        keras.utils.set_random_seed(0)
        BUILDERS[name](arguments.plans / name)


if __name__ == "__main__":
    main()

"""Builds the project's own benchmark plans, with random examples. Needs the tensorflow extra."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

import fl_client
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example

CLASSES = 10
WORDS = 2000
EXAMPLES = 256


def mlp() -> Any:
    return keras.Sequential([keras.Input([784]), layers.Dense(256, "relu"), layers.Dense(CLASSES)])


def cnn() -> Any:
    """The network of android-cnn-train."""
    blocks = [
        layer
        for width in (32, 64)
        for layer in (layers.Conv2D(width, 5, 1, "same", activation="relu"), layers.MaxPooling2D())
    ]
    return keras.Sequential(
        [keras.Input([28, 28, 1]), *blocks, layers.Flatten(), layers.Dense(512, "relu"), layers.Dense(CLASSES)]
    )


def dropout_mlp() -> Any:
    blocks = [layer for _ in range(3) for layer in (layers.Dense(128, "gelu"), layers.Dropout(0.2))]
    return keras.Sequential([keras.Input([100]), *blocks, layers.Dense(CLASSES)])


def embedding_tables() -> Any:
    """A recommender with a table for each of 40 categorical features."""
    ids = [keras.Input([1], dtype="int64", name=f"id{index}") for index in range(40)]
    joined = layers.Concatenate()([layers.Flatten()(layers.Embedding(WORDS, 16)(each)) for each in ids])
    return keras.Model(ids, layers.Dense(CLASSES)(layers.Dense(64, "relu")(joined)))


def transformer() -> Any:
    x = layers.Embedding(WORDS, 64)(tokens := keras.Input([32], dtype="int32"))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, "relu")(x)))
    return keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


def ragged_gru() -> Any:
    lookup = layers.Embedding(WORDS, 32, mask_zero=True)
    return keras.Sequential([keras.Input([None], dtype="int64"), lookup, layers.GRU(64), layers.Dense(CLASSES)])


def separable_cnn() -> Any:
    blocks = [
        layer
        for width in (32, 64, 128)
        for layer in (layers.SeparableConv2D(width, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU())
    ]
    start = [keras.Input([32, 32, 3]), layers.Conv2D(16, 3, padding="same", activation="relu")]
    return keras.Sequential([*start, *blocks, layers.GlobalAveragePooling2D(), layers.Dense(CLASSES)])


CASES: dict[str, tuple[Callable[[], Any], str, int]] = {
    "mlp-batch-32": (mlp, "sgd", 32),
    "mlp-batch-128": (mlp, "sgd", 128),
    "cnn-batch-32": (cnn, "sgd", 32),
    "cnn-batch-128": (cnn, "sgd", 128),
    "dropout-adam": (dropout_mlp, "adam", 16),
    "embedding-tables": (embedding_tables, "sgd", 16),
    "embedding-tables-adam": (embedding_tables, "adam", 16),
    "transformer": (transformer, "adam", 16),
    "ragged-gru": (ragged_gru, "sgd", 16),
    "separable-cnn": (separable_cnn, "momentum", 32),
}


def random_example(model: Any, random: np.random.Generator) -> bytes:
    def value(tensor: Any) -> Any:
        shape = [size or random.integers(3, 25) for size in tensor.shape[1:]]
        return random.integers(1, WORDS, shape) if "int" in tensor.dtype else random.random(shape)

    names = [tensor.name for tensor in model.inputs] if len(model.inputs) > 1 else ["x"]
    return example(**dict(zip(names, map(value, model.inputs), strict=True)), y=random.integers(CLASSES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, (make, optimizer, batch_size) in CASES.items():
        keras.utils.set_random_seed(0)
        model, random = make(), np.random.default_rng(0)
        loss = "sparse_categorical_crossentropy"
        fl_client.build_plan(model, loss=loss, optimizer=optimizer, batch_size=batch_size, output=folder / name)
        write_records(folder / name / "examples.tfrecord", (random_example(model, random) for _ in range(EXAMPLES)))


if __name__ == "__main__":
    main()

"""The networks in Keras. Each function leads from the input tensor to the logits."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from benchmarks.networks.workloads import ADAPTER_RANK, Workload

FrozenDense = functools.partial(layers.Dense, trainable=False)


def cnn(images: Any, workload: Workload) -> Any:
    """The network of the paper that introduced federated averaging."""
    x = images
    for width in (32, 64):
        x = layers.Conv2D(width, kernel_size=5, padding="same", activation="relu")(x)
        x = layers.MaxPooling2D()(x)
    x = layers.Dense(512, activation="relu")(layers.Flatten()(x))
    return layers.Dense(workload.classes)(x)


def resnet18(images: Any, workload: Workload) -> Any:
    """With group norm in place of batch norm, as is usual in federated learning."""
    x = layers.ReLU()(_group_normed_convolution(images, 64, kernel_size=7, strides=2))
    x = layers.MaxPooling2D(pool_size=3, strides=2, padding="same")(x)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        strides = 1 if width == x.shape[-1] else 2
        shortcut = x if strides == 1 else _group_normed_convolution(x, width, kernel_size=1, strides=strides)
        x = layers.ReLU()(_group_normed_convolution(x, width, kernel_size=3, strides=strides))
        x = layers.ReLU()(_group_normed_convolution(x, width, kernel_size=3) + shortcut)
    return layers.Dense(workload.classes)(layers.GlobalAveragePooling2D()(x))


def _group_normed_convolution(x: Any, width: int, **window: int) -> Any:
    x = layers.Conv2D(width, padding="same", use_bias=False, **window)(x)
    return layers.GroupNormalization(groups=2)(x)


def mobilenet_v2(images: Any, workload: Workload) -> Any:
    network = keras.applications.MobileNetV2(
        input_shape=workload.input_shape, classes=workload.classes, classifier_activation=None, weights=None
    )
    return network(images)


def next_word(tokens: Any, workload: Workload) -> Any:
    x = layers.Embedding(workload.vocabulary, 96)(tokens)
    x = layers.LSTM(670, return_sequences=True)(x)
    return layers.Dense(workload.classes)(layers.Dense(96)(x))


def encoder_lora(tokens: Any, workload: Workload) -> Any:
    """Of MiniLM's size."""
    x = _adapted_transformer(tokens, workload, width=384)
    return layers.Dense(workload.classes)(layers.GlobalAveragePooling1D()(x))


def decoder_lora(tokens: Any, workload: Workload) -> Any:
    """Of DistilGPT2's size, with an output matrix of its own."""
    x = _adapted_transformer(tokens, workload, width=768)
    return FrozenDense(workload.classes, use_bias=False)(x)


def _adapted_transformer(tokens: Any, workload: Workload, width: int) -> Any:
    """Only the low-rank adapters of the queries and values are trained."""
    x = layers.Embedding(workload.vocabulary, width, trainable=False)(tokens)
    for _ in range(6):
        queries, keys, values = _adapted_dense(x), FrozenDense(width)(x), _adapted_dense(x)
        attended = _attend(queries, keys, values, heads=12, is_causal=workload.is_language_model)
        x = layers.LayerNormalization(trainable=False)(x + FrozenDense(width)(attended))
        hidden = FrozenDense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization(trainable=False)(x + FrozenDense(width)(hidden))
    return x


def _adapted_dense(x: Any) -> Any:
    width = x.shape[-1]
    narrow = layers.Dense(ADAPTER_RANK, use_bias=False)(x)
    return FrozenDense(width)(x) + layers.Dense(width, use_bias=False)(narrow)


def _attend(queries: Any, keys: Any, values: Any, heads: int, is_causal: bool) -> Any:
    _, length, width = queries.shape
    depth = width // heads
    queries, keys, values = (
        ops.swapaxes(layers.Reshape([length, heads, depth])(x), 1, 2) for x in (queries, keys, values)
    )
    is_visible = np.tri(length, dtype=bool) if is_causal else np.ones((length, length), bool)
    scores = ops.matmul(queries, ops.swapaxes(keys, -1, -2)) * depth**-0.5
    weights = ops.softmax(scores + np.where(is_visible, 0, -1e9).astype(np.float32))
    return layers.Reshape([length, width])(ops.swapaxes(ops.matmul(weights, values), 1, 2))


def vgg(images: Any, workload: Workload) -> Any:
    x = images
    for width in (32, 64, 128):
        for _ in range(2):
            x = layers.Conv2D(width, kernel_size=3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        x = layers.Dropout(0.25)(layers.MaxPooling2D()(x))
    x = layers.Dense(256, activation="relu")(layers.Flatten()(x))
    return layers.Dense(workload.classes)(layers.Dropout(0.5)(x))


def separable_se(signals: Any, workload: Workload) -> Any:
    """For a phone's motion sensors: separable 1-D convolutions, with swish and squeeze-and-excitation."""
    x = layers.Conv1D(64, kernel_size=5, strides=2, padding="same", activation="swish")(signals)
    for width in (64, 64, 128, 128, 256, 256):
        strides = 1 if width == x.shape[-1] else 2
        y = layers.SeparableConv1D(width, kernel_size=9, strides=strides, padding="same", use_bias=False)(x)
        y = layers.Activation("swish")(layers.BatchNormalization()(y))
        squeezed = layers.Dense(width // 4, activation="swish")(layers.GlobalAveragePooling1D(keepdims=True)(y))
        y = y * layers.Dense(width, activation="sigmoid")(squeezed)
        x = x + y if strides == 1 else y
    return layers.Dense(workload.classes)(layers.GlobalAveragePooling1D()(x))


def bi_gru(tokens: Any, workload: Workload) -> Any:
    x = layers.Embedding(workload.vocabulary, 128)(tokens)
    x = layers.Bidirectional(layers.GRU(128, return_sequences=True))(x)
    return layers.Dense(workload.classes)(layers.Bidirectional(layers.GRU(128))(x))


def vit(images: Any, workload: Workload) -> Any:
    """A vision transformer on 64 patches."""
    width, heads = 128, 4
    patches = layers.Conv2D(width, kernel_size=4, strides=4)(images)
    x = _AddPositions()(layers.Reshape([-1, width])(patches))
    for _ in range(4):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(normed, normed)
        hidden = layers.Dense(4 * width, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(hidden)
    return layers.Dense(workload.classes)(layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x)))


class _AddPositions(layers.Layer):  # type: ignore[misc]
    def build(self, shape: tuple[int, ...]) -> None:
        self.positions = self.add_weight(shape=shape[1:], initializer="random_normal")

    def call(self, x: Any) -> Any:
        return x + self.positions


NETWORKS: dict[str, Callable[[Any, Workload], Any]] = {
    "cnn": cnn,
    "resnet18": resnet18,
    "mobilenet-v2": mobilenet_v2,
    "next-word": next_word,
    "encoder-lora": encoder_lora,
    "decoder-lora": decoder_lora,
    "vgg": vgg,
    "separable-se": separable_se,
    "bi-gru": bi_gru,
    "vit": vit,
    "decoder-lora-int8": decoder_lora,
}

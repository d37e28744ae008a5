"""A small Keras model of each family, and random examples for it."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from fl_client.stores.tables.examples import example

CLASSES = 3
VOCABULARY = 20
ACTIVATIONS = (
    *("relu", "relu6", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus", "softsign", "tanh", "sigmoid"),
    *("hard_sigmoid", "hard_silu", "hard_tanh", "leaky_relu", "exponential", "log_sigmoid", "log_softmax", "softmax"),
    *("tanh_shrink", "soft_shrink", "hard_shrink", "squareplus", "sparse_plus"),
)


def stack(shape, *body, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *body, layers.Dense(CLASSES)])


def dense():
    penalty = keras.regularizers.L1L2(0.01, 0.01)
    return stack([5], layers.Dense(300, "relu", kernel_regularizer=penalty), layers.Dense(8), layers.PReLU())


def activations():
    features = layers.Dense(4)(inputs := keras.Input([5]))
    branches = [layers.Activation(name)(features) for name in ACTIVATIONS]
    branches.append(keras.activations.gelu(features, approximate=True))
    return keras.Model(inputs, layers.Dense(CLASSES)(layers.Concatenate()(branches)))


def normalization():
    return stack(
        [4, 6],
        layers.Normalization(mean=np.linspace(0, 1, 6), variance=np.linspace(1, 2, 6)),
        layers.Dense(8, use_bias=False),
        layers.BatchNormalization(momentum=0.5),
        layers.Activation("tanh"),
        layers.LayerNormalization(),
        layers.GroupNormalization(2),
        layers.RMSNormalization(),
        layers.UnitNormalization(),
        layers.Flatten(),
    )


def dropout():
    noise = [
        layers.SpatialDropout1D(0.2),
        layers.GaussianNoise(0.1),
        layers.GaussianDropout(0.1),
        layers.AlphaDropout(0.1),
    ]
    return stack([4, 5], layers.Dense(8), layers.Dropout(0.3), *noise, layers.Flatten())


def convolution_1d():
    return stack(
        [40, 2],
        layers.Conv1D(4, 3, strides=2, activation="relu"),
        layers.Conv1D(4, 3, dilation_rate=2, padding="causal"),
        layers.DepthwiseConv1D(3, depth_multiplier=2),
        layers.SeparableConv1D(3, 2, strides=2, padding="same"),
        layers.Conv1DTranspose(3, 3, strides=2),
        layers.MaxPooling1D(2),
        layers.AveragePooling1D(3, 2, "same"),
        layers.UpSampling1D(),
        layers.GlobalMaxPooling1D(),
    )


def convolution_2d():
    return stack(
        [15, 16, 2],
        layers.Conv2D(4, (3, 2), strides=(2, 1), activation="relu6"),
        layers.Conv2D(4, 3, dilation_rate=2, padding="same"),
        layers.DepthwiseConv2D(3, dilation_rate=2, padding="same", depth_multiplier=2),
        layers.SeparableConv2D(3, 2, strides=2, padding="same", activation="tanh"),
        layers.Conv2DTranspose(3, 3, strides=2, padding="same"),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D(2, padding="same"),
        layers.UpSampling2D(),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.ZeroPadding2D(),
        layers.Cropping2D(((2, 0), (0, 3))),
        layers.GlobalAveragePooling2D(),
    )


def convolution_3d():
    convolutions = [layers.Conv3D(3, 2, activation="tanh"), layers.Conv3D(3, 2, padding="same")]
    return stack(
        [5, 6, 6, 2], *convolutions, layers.MaxPooling3D(2), layers.AveragePooling3D(2), layers.GlobalMaxPooling3D()
    )


def embedding():
    return stack([6], layers.Embedding(VOCABULARY, 64), layers.GlobalAveragePooling1D(), dtype="int32")


def simple_rnn():
    return stack([5, 3], layers.SimpleRNN(4, return_sequences=True), layers.SimpleRNN(4, go_backwards=True))


def masked_bidirectional_lstm():
    lookup = layers.Embedding(VOCABULARY, 6, mask_zero=True)
    return stack(
        [6], lookup, layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.LSTM(3), dtype="int32"
    )


def variable_length_gru():
    return stack([None], layers.Embedding(VOCABULARY, 6, mask_zero=True), layers.GRU(4, dropout=0.2), dtype="int64")


def attention():
    tokens = layers.Embedding(VOCABULARY, 8, mask_zero=True)(inputs := keras.Input([6], dtype="int32"))
    attended = layers.MultiHeadAttention(2, 4)(tokens, tokens, use_causal_mask=True)
    mixed = layers.LayerNormalization()(layers.Add()([attended, tokens]))
    mixed = layers.AdditiveAttention()([layers.Attention()([mixed, mixed]), mixed])
    return keras.Model(inputs, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(mixed)))


def several_inputs():
    size, user = keras.Input([2], name="size"), keras.Input([1], dtype="int64", name="user")
    color = keras.Input([1], dtype="string", name="color")
    known_color = layers.StringLookup(vocabulary=["w1", "w2"], output_mode="one_hot")(color)
    hashed_user = layers.Flatten()(layers.Embedding(7, 3)(layers.Hashing(7)(user)))
    joined = layers.Concatenate()([size, keras.ops.cast(known_color, "float32"), hashed_user])
    return keras.Model([size, user, color], layers.Dense(CLASSES)(joined))


FAMILIES = (
    *(dense, activations, normalization, dropout, convolution_1d, convolution_2d, convolution_3d, embedding),
    *(simple_rnn, masked_bidirectional_lstm, variable_length_gru, attention, several_inputs),
)


class StepCounter(layers.Layer):
    def build(self, shape):
        self.steps = self.add_weight(shape=(), dtype="int64", initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps.assign_add(1)
        return x


def random_rows(model, count, seed=0, label=lambda rng: rng.integers(CLASSES)):
    """Each row maps feature names to values. Token ids end in some padding."""
    rng = np.random.default_rng(seed)

    def value(tensor):
        shape = [size or rng.integers(2, 5) for size in tensor.shape[1:]]
        if tensor.dtype == "string":
            return np.char.add("w", rng.integers(4, size=shape).astype(str))
        if "int" not in tensor.dtype:
            return rng.normal(size=shape).astype(np.float32)
        return rng.integers(1, VOCABULARY, shape) * (np.arange(shape[-1]) <= rng.integers(shape[-1]))

    names = [tensor.name for tensor in model.inputs] if len(model.inputs) > 1 else ["x"]
    return [{**dict(zip(names, map(value, model.inputs), strict=True)), "y": label(rng)} for _ in range(count)]


def serialized(rows):
    return [example(**row) for row in rows]


def batches(rows, size):
    """(inputs, labels) as Keras takes them, padded as the plan pads."""

    def column(group, name):
        values = [np.asarray(row[name]) for row in group]
        if len({value.shape for value in values}) > 1:
            values = keras.utils.pad_sequences(values, padding="post")
        return tf.constant(np.array(values))

    for start in range(0, len(rows), size):
        *inputs, labels = (column(rows[start : start + size], name) for name in rows[0])
        yield inputs if len(inputs) > 1 else inputs[0], labels

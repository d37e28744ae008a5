"""Every layer of Keras with its common options, in groups that each make one model."""

import math

import attrs
import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

SEQUENCE, IMAGE, VOLUME = (5, 4), (5, 6, 4), (4, 5, 4, 2)
PICTURE = (6, 8, 3)
BY_RANK = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}
FIRST = {"data_format": "channels_first"}
WORDS = np.array(["", "tea", "Tea time!", "cake and tea", "jam"])


@attrs.frozen
class Case:
    """A layer, and how it is called on inputs of some shapes."""

    name: str
    options: dict
    shapes: tuple
    call: object
    """From the layer and its inputs to its outputs."""
    is_variant: bool
    """Whether it has much the same ops as another case, so that only a thorough run needs it."""

    @property
    def sizes(self):
        return [math.prod(shape) for shape in self.shapes]

    def names(self):
        """Of the layer, and of those inside it."""
        inner = (each for value in self.options.values() if isinstance(value, _New) for each in value.cases)
        return {self.name}.union(*(each.names() for each in inner))

    def layer(self, dtype):
        options = {name: value(dtype) if isinstance(value, _New) else value for name, value in self.options.items()}
        layer = getattr(layers, self.name)(**options)
        layer.dtype_policy = dtype
        return layer

    def __str__(self):
        options = ", ".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self.name}({options}) {self.call.__name__}"


class _New:
    """An option that is itself a layer, or a list of them, and so is made anew for each model."""

    def __init__(self, *cases):
        self.cases = cases

    def __call__(self, dtype):
        made = [each.layer(dtype) for each in self.cases]
        return made if len(made) > 1 else made[0]

    def __str__(self):
        return " ".join(map(str, self.cases))


def plainly(layer, x):
    return layer(x)


def case(name, *shapes, call=plainly, is_variant=False, **options):
    return Case(name, options, shapes or (SEQUENCE,), call, is_variant)


def picture(name, **options):
    return case(name, PICTURE, call=on_pixels, **options)


def on_pixels(layer, x):
    return layer(tf.sigmoid(x) * 255) / 255


def with_few_bins(layer, x):
    """Keras unrolls a loop over the 256 bins of the layer's own Equalization, which takes minutes to convert."""
    layer.equalization.bins = 2
    return on_pixels(layer, tf.stop_gradient(x))


def without_gradient(layer, x):
    return layer(ops.stop_gradient(x))


def on_boxes(layer, x):
    boxes = {"boxes": x, "labels": x[..., 0]}
    return layer({"images": ops.expand_dims(x, -1), "bounding_boxes": boxes})["bounding_boxes"]["boxes"]


def _numbers(x):
    return ops.cast(ops.minimum(ops.abs(x) * 3, 4), "int32")


def on_integers(layer, x):
    return layer(_numbers(x))


def on_two_integers(layer, x):
    return layer((_numbers(x[:, 0]), _numbers(x[:, 1])))


def on_words(layer, x):
    return layer(ops.take(WORDS, _numbers(x)))


def both_ways(layer, x):
    return layer(layer(_numbers(x)), reverse=True)


def quantized(mode, call):
    def in_few_bits(layer, x):
        if not layer.built:
            call(layer, x)
            layer.quantize(mode)
        return call(layer, x)

    in_few_bits.__name__ = mode
    return in_few_bits


def masked(layer, x):
    return layer(x, mask=ops.logical_or(x[:, :, 0] > -0.5, ops.arange(x.shape[1]) == 0))


def causal(layer, x):
    return layer([x, x], use_causal_mask=True)


def attending(layer, x):
    return layer(*x)


def attending_causally(layer, x):
    return layer(x, x, use_causal_mask=True)


def attending_with_mask(layer, x):
    return layer(x, x, attention_mask=x[:, :, None, 0] >= x[:, None, :, 0], return_attention_scores=True)


def _convolutions():
    for rank, shape in BY_RANK.items():
        for name in (f"Conv{rank}D", f"Conv{rank}DTranspose"):
            yield case(name, shape, filters=2, kernel_size=3, strides=2, padding="same")
        # On a CPU, Keras trains no transposed convolution that is dilated, or has its channels first.
        yield case(f"Conv{rank}D", shape, is_variant=rank != 2, filters=2, kernel_size=2, dilation_rate=2)
    yield case("Conv1D", filters=2, kernel_size=2, padding="causal", dilation_rate=2)
    yield case("Conv2DTranspose", IMAGE, filters=2, kernel_size=3, strides=2, output_padding=1)
    for rank in (1, 2):
        for name, more in ((f"DepthwiseConv{rank}D", {}), (f"SeparableConv{rank}D", {"filters": 2})):
            yield case(name, BY_RANK[rank], kernel_size=3, strides=2, padding="same", depth_multiplier=2, **more)
            yield case(name, BY_RANK[rank], is_variant=rank == 1, kernel_size=2, dilation_rate=2, **more)
            yield case(name, BY_RANK[rank], is_variant=True, kernel_size=2, **more, **FIRST)


def _pooling():
    for rank, shape in BY_RANK.items():
        for kind in ("Average", "Max"):
            yield case(f"{kind}Pooling{rank}D", shape, pool_size=3, strides=2, padding="same")
            yield case(f"{kind}Pooling{rank}D", shape, is_variant=rank != 2, pool_size=2, **FIRST)
            yield case(f"Global{kind}Pooling{rank}D", shape, keepdims=rank == 2)
            yield case(f"Adaptive{kind}Pooling{rank}D", shape, output_size=3 if rank == 1 else (2, 3, 2)[:rank])
    yield case("GlobalAveragePooling1D", call=masked)
    yield case("GlobalMaxPooling2D", IMAGE, **FIRST)


def _reshaping():
    for rank, shape in BY_RANK.items():
        yield case(f"Cropping{rank}D", shape, cropping=1)
        yield case(f"ZeroPadding{rank}D", shape)
        yield case(f"UpSampling{rank}D", shape)
    yield case("UpSampling2D", IMAGE, interpolation="bilinear", **FIRST)
    yield case("UpSampling2D", IMAGE, interpolation="bicubic")
    yield case("UpSampling2D", IMAGE, interpolation="lanczos3")
    yield case("Flatten", IMAGE, **FIRST)
    yield case("Permute", dims=(2, 1))
    yield case("RepeatVector", (3,), n=2)
    yield case("Reshape", target_shape=(2, -1))
    yield case("Identity")


def _core():
    yield case("Dense", units=3, activity_regularizer="l1", kernel_regularizer="l2", kernel_constraint="max_norm")
    yield case("Dense", units=3, lora_rank=2)
    yield case("TernaryDense", units=3)
    yield case("EinsumDense", equation="abc,cde->abde", output_shape=(5, 2, 3), bias_axes="de")
    yield case("Embedding", call=on_integers, input_dim=5, output_dim=3, mask_zero=True)
    yield case("ReversibleEmbedding", call=both_ways, input_dim=5, output_dim=3, logit_soft_cap=2.0)
    yield case("Lambda", function=ops.sin)
    yield case("Masking")
    yield case("ActivityRegularization", l1=0.01, l2=0.01)
    yield case("TimeDistributed", layer=_New(case("Dense", units=2)))
    for name in ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"):
        yield case(name, SEQUENCE, SEQUENCE)
    yield case("Dot", SEQUENCE, SEQUENCE, axes=2, normalize=True)
    for name in ("AlphaDropout", "Dropout", "GaussianDropout"):
        yield case(name, rate=0.3)
    for rank, shape in BY_RANK.items():
        yield case(f"SpatialDropout{rank}D", shape, rate=0.3)
    yield case("GaussianNoise", stddev=0.5)


def _quantized():
    for mode in ("int8", "int4"):
        yield case("Dense", call=quantized(mode, plainly), units=3)
    yield case("EinsumDense", call=quantized("int8", plainly), equation="abc,cd->abd", output_shape=(5, 2))
    yield case("Embedding", call=quantized("int8", on_integers), input_dim=5, output_dim=3)


def _activations():
    functions = {getattr(keras.activations, name) for name in dir(keras.activations) if not name.startswith("_")}
    for name in sorted({each.__name__ for each in functions} - {"get", "serialize", "deserialize", "threshold"}):
        yield case("Activation", activation=name)
    yield case("ELU", alpha=0.5)
    yield case("LeakyReLU")
    yield case("PReLU", shared_axes=[1])
    yield case("ReLU", max_value=1.0, negative_slope=0.1, threshold=0.2)
    yield case("Softmax", axis=1)
    yield case("Softmax", axis=(1, 2))


def _normalization():
    yield case("BatchNormalization", IMAGE, momentum=0.5)
    yield case("BatchNormalization", IMAGE, is_variant=True, axis=1, renorm=True)
    yield case("BatchNormalization", call=masked)
    yield case("GroupNormalization", IMAGE, groups=2)
    yield case("LayerNormalization")
    yield case("LayerNormalization", IMAGE, is_variant=True, axis=(1, 3))
    yield case("RMSNormalization")
    yield case("UnitNormalization")
    yield case("SpectralNormalization", layer=_New(case("Dense", units=3)))


def _attention():
    yield case("Attention", SEQUENCE, (3, 4), use_scale=True, dropout=0.2)
    yield case("Attention", call=causal, score_mode="concat")
    yield case("AdditiveAttention", SEQUENCE, (3, 4))
    heads, groups = {"num_heads": 2, "key_dim": 3}, {"head_dim": 2, "num_query_heads": 4, "num_key_value_heads": 2}
    yield case("MultiHeadAttention", call=attending_causally, is_variant=True, sliding_window=2, **heads)
    yield case("MultiHeadAttention", call=attending_with_mask, dropout=0.2, use_gate=True, **heads)
    yield case("MultiHeadAttention", IMAGE, IMAGE, call=attending, is_variant=True, attention_axes=(1, 2), **heads)
    yield case("GroupedQueryAttention", call=attending_causally, **groups)


def _recurrent():
    yield case("SimpleRNN", is_variant=True, units=2, go_backwards=True, return_state=True)
    yield case("GRU", call=masked, units=2, return_sequences=True)
    yield case("GRU", (2, 3), is_variant=True, units=2, reset_after=False, unroll=True)
    yield case("LSTM", (2, 3), units=2, unroll=True)
    yield case("LSTM", is_variant=True, units=2, dropout=0.2, recurrent_dropout=0.2)
    yield case("Bidirectional", (2, 3), layer=_New(case("SimpleRNN", units=2, unroll=True)))
    yield case("Bidirectional", call=masked, is_variant=True, layer=_New(case("LSTM", units=2, return_sequences=True)))
    cells = _New(*(case(name, units=2) for name in ("SimpleRNNCell", "GRUCell", "LSTMCell")))
    yield case("RNN", (1, 3), cell=_New(case("StackedRNNCells", cells=cells)), unroll=True)
    yield case("ConvLSTM1D", (2, 5, 2), filters=2, kernel_size=2, strides=2, return_sequences=True, unroll=True)
    yield case("ConvLSTM2D", (2, 4, 4, 2), filters=2, kernel_size=2, padding="same")
    yield case("ConvLSTM3D", (1, 3, 3, 3, 1), filters=1, kernel_size=2, unroll=True)


def _features():
    yield case("Normalization", mean=0.5, variance=2.0)
    yield case("Rescaling", scale=0.5, offset=1.0)
    yield case("Discretization", bin_boundaries=[-1.0, 0.0, 1.0])
    for mode in ("one_hot", "multi_hot", "count"):
        yield case("CategoryEncoding", (4,), call=on_integers, num_tokens=5, output_mode=mode)
    yield case("Hashing", call=on_integers, num_bins=3)
    yield case("Hashing", call=on_words, num_bins=3, salt=7, mask_value="")
    yield case("HashedCrossing", (2,), call=on_two_integers, num_bins=5, output_mode="one_hot")
    yield case("IntegerLookup", (4,), call=on_integers, vocabulary=[3, 1], num_oov_indices=2, output_mode="count")
    yield case("StringLookup", (4,), call=on_words, vocabulary=["tea", "jam"], num_oov_indices=2)
    text = {"call": on_words, "vocabulary": ["tea", "time", "tea time"]}
    yield case("TextVectorization", (1,), output_sequence_length=3, **text)
    yield case("TextVectorization", (1,), output_mode="tf_idf", idf_weights=[1.0, 2.0, 3.0], ngrams=2, **text)
    yield case("MelSpectrogram", (40,), fft_length=16, sequence_stride=8, num_mel_bins=4)
    for mode in ("log", "angle"):  # Keras needs SciPy for a window
        yield case("STFTSpectrogram", (40, 1), frame_length=16, frame_step=8, mode=mode, window=None)


def _geometry():
    yield picture("CenterCrop", height=4, width=4)
    yield picture("RandomCrop", height=4, width=4)
    yield picture("RandomFlip")
    yield picture("RandomRotation", factor=0.3)
    yield picture("RandomShear", x_factor=0.3, y_factor=0.3, fill_mode="wrap")
    yield picture("RandomTranslation", height_factor=0.3, width_factor=0.3, fill_mode="constant", fill_value=9.0)
    yield picture("RandomZoom", height_factor=0.3, fill_mode="nearest", interpolation="nearest")
    yield picture("RandomPerspective")
    yield picture("RandomErasing")
    yield picture("CutMix")
    yield picture("MixUp")
    yield picture("Mosaic")
    yield case("MaxNumBoundingBoxes", call=on_boxes, max_number=7, bounding_box_format="xyxy")
    for interpolation in ("nearest", "bicubic", "lanczos5"):
        yield picture("Resizing", height=4, width=11, interpolation=interpolation)
    yield case("Resizing", PICTURE, call=without_gradient, height=4, width=5, interpolation="area")
    yield picture("Resizing", height=3, width=3, antialias=True, crop_to_aspect_ratio=True)


def _colors():
    for name in ("AutoContrast", "RandomGaussianBlur", "RandomGrayscale"):
        yield picture(name)
    for name in ("Brightness", "ColorDegeneration", "Contrast", "Hue", "Invert", "Saturation", "Sharpness"):
        yield picture(f"Random{name}", factor=0.5)
    yield picture("ContrastLimitedAdaptiveHistogramEqualization", tile_grid_size=(2, 2))
    yield picture("Equalization", bins=2)
    yield picture("RandomPosterization", factor=4)
    yield picture("Solarization", addition_factor=0.2, threshold_factor=0.5)
    yield picture("RandomColorJitter", brightness_factor=0.2, hue_factor=0.2)
    yield picture("Pipeline", layers=_New(case("RandomFlip"), case("RandomInvert")))
    yield case("RandAugment", PICTURE, call=with_few_bins, num_ops=1)


def _beyond_the_converter():
    """Apart from the others, whose TFLite graph they would cost."""
    for rank, shape in BY_RANK.items():
        yield case(f"Conv{rank}D", shape, is_variant=rank != 2, filters=2, kernel_size=2, use_bias=False, **FIRST)
        yield case(f"Conv{rank}D", shape, is_variant=rank != 2, filters=4, kernel_size=2, groups=2)
    yield picture("Resizing", is_variant=True, height=5, width=5, pad_to_aspect_ratio=True)


def _graph_mode():
    """Run eagerly, AugMix draws other numbers. In a graph, the elastic transform needs a fixed batch size."""
    yield case("RandomElasticTransform", (5, 6, 1), call=on_pixels, factor=(1.0, 1.0))
    yield case("AugMix", PICTURE, call=with_few_bins, num_chains=1, chain_depth=1, all_ops=False)


GROUPS = {
    cases.__name__.removeprefix("_"): list(cases())
    for cases in (
        *(_core, _activations, _normalization, _convolutions, _pooling, _reshaping, _attention, _recurrent),
        *(_quantized, _features, _geometry, _colors, _beyond_the_converter, _graph_mode),
    )
}


IN_HALF_PRECISION = [
    case("Dense", units=3, activation="gelu"),
    case("Conv2D", IMAGE, filters=2, kernel_size=2, activation="tanh"),
    case("SeparableConv1D", is_variant=True, filters=2, kernel_size=2),
    case("AveragePooling2D", IMAGE, pool_size=2),
    case("BatchNormalization"),
    case("Embedding", call=on_integers, input_dim=5, output_dim=3),
    case("Dropout", rate=0.3),
    case("Attention", call=causal, is_variant=True),
    case("SimpleRNN", is_variant=True, units=2),
    case("RandomRotation", PICTURE, call=without_gradient, factor=0.1),
]

"""One device's round of each network. Weights and examples are random, since only time and memory are measured."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import numpy as np

PLANS = Path("build/networks")
LEARNING_RATE = 0.001
PADDED_BATCH_SIZE = 16
ADAPTER_RANK = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    input_shape: tuple[int, ...]
    classes: int
    steps: int
    batch_size: int
    frozen_dtype: Literal["float32", "int8"] = "float32"
    """How the plan stores its frozen weights. PyTorch keeps them in float32."""
    optimizer: Literal["sgd", "momentum", "adam"] = "sgd"
    vocabulary: int = 0
    """How many tokens there are, if the inputs are tokens."""
    is_language_model: bool = False
    """Whether every token has a label."""

    def examples(self) -> dict[str, Any]:
        random, count = np.random.default_rng(0), self.steps * self.batch_size
        shape = (count, *self.input_shape)
        inputs = random.integers(0, self.vocabulary, shape) if self.vocabulary else random.random(shape, np.float32)
        labels = random.integers(0, self.classes, shape if self.is_language_model else count)
        return {"x": inputs, "y": labels}


def _language_model(length: int, vocabulary: int, steps: int, batch_size: int) -> Workload:
    return Workload(
        input_shape=(length,),
        vocabulary=vocabulary,
        classes=vocabulary,
        steps=steps,
        batch_size=batch_size,
        is_language_model=True,
    )


WORKLOADS = {
    "cnn": Workload(input_shape=(28, 28, 1), classes=10, steps=32, batch_size=32),
    "resnet18": Workload(input_shape=(32, 32, 3), classes=100, steps=10, batch_size=20),
    "mobilenet-v2": Workload(input_shape=(96, 96, 3), classes=10, steps=8, batch_size=16),
    "next-word": _language_model(length=20, vocabulary=10_004, steps=16, batch_size=16),
    "encoder-lora": Workload(input_shape=(64,), vocabulary=30_522, classes=4, steps=8, batch_size=8),
    "decoder-lora": _language_model(length=128, vocabulary=50_257, steps=8, batch_size=2),
    "vgg": Workload(input_shape=(32, 32, 3), classes=10, steps=8, batch_size=32, optimizer="momentum"),
    "separable-se": Workload(input_shape=(512, 9), classes=12, steps=16, batch_size=32),
    "bi-gru": Workload(input_shape=(48,), vocabulary=8000, classes=5, steps=10, batch_size=32),
    "vit": Workload(input_shape=(32, 32, 3), classes=10, steps=10, batch_size=16, optimizer="adam"),
}
WORKLOADS["decoder-lora-int8"] = dataclasses.replace(WORKLOADS["decoder-lora"], frozen_dtype="int8")

"""Makes plans/digits, a small network that learns handwritten digits, and plans/digits-private.

The second is the same under secure aggregation, with a clipping norm and no noise. It has only a few of the examples.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0), scaled to 0..1.
"""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import fl_client
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example

FOLDER = Path(__file__).parent / "digits"


def build(folder: Path, **options: Any) -> None:
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)])
    fl_client.build_plan(
        model,
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy"],
        learning_rate=0.2,
        batch_size=16,
        output=folder,
        **options,
    )


def build_private() -> None:
    folder = FOLDER.with_name("digits-private")
    build(folder, secure_aggregation=True, clip_norm=3.0)
    examples = tf.data.TFRecordDataset(str(FOLDER / "examples.tfrecord")).take(100)
    write_records(folder / "examples.tfrecord", examples.as_numpy_iterator())


def main() -> None:
    from sklearn.datasets import load_digits  # only the examples need it

    build(FOLDER)
    images, labels = load_digits(return_X_y=True)
    examples = (example(x=image / 16, y=label) for image, label in zip(images, labels, strict=True))
    write_records(FOLDER / "examples.tfrecord", examples)
    build_private()


if __name__ == "__main__":
    main()

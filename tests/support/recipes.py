"""A plan with every recipe at once, and the state that the simulator trains it to."""

import keras
import numpy as np

import fl_client
from fl_client.stores.formats.tfrecord import read_records, write_records
from tests.support.paths import DIGITS

ROUNDS, CLIENTS = 2, 3
RECIPES = {
    "server_optimizer": "yogi",
    "server_learning_rate_schedule": "linear:3",
    "learning_rate": 0.1,
    "learning_rate_schedule": "cosine:3",
    "proximal_mu": 0.5,
    "shuffle": True,
    "max_examples": 12,
    "max_steps": 5,
    "epochs": 2,
    "batch_size": 4,
    "clip_norm": 0.1,
    "noise_multiplier": 1e-5,  # so faint that two runs can be compared
}


def build_with_every_recipe(folder, **options):
    """The plan, and a file of examples for each client."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(10)])
    built = fl_client.build_plan(model, loss="sparse_categorical_crossentropy", output=folder, **RECIPES, **options)
    examples = list(read_records(DIGITS / "examples.tfrecord"))
    shares = [folder / f"{number}.tfrecord" for number in range(CLIENTS)]
    for number, share in enumerate(shares):
        write_records(share, examples[20 * number : 20 * (number + 1)])
    return built, shares


def assert_is_the_simulators(state, built, shares):
    sizes = {"clients_per_round": CLIENTS, "rounds": ROUNDS, "workers": 1}
    wanted = fl_client.simulate(built.server_plan, state=built.server_state, examples=shares, split="files", **sizes)
    first = fl_client.read_checkpoint(built.server_state)
    assert state["round"] == ROUNDS
    for name, value in wanted.state.items():
        assert np.abs(state[name] - value).max() < 0.01 * np.abs(value - first[name]).max(), name

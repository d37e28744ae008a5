"""How many rounds each recipe needs to reach 90% on MNIST, when the clients' digits are skewed."""

import argparse
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

import fl_client
from benchmarks.measuring import print_heading, print_row

TARGET, MOST_ROUNDS = 0.9, 150
CLIENTS, CLIENTS_PER_ROUND, SPLIT = 20, 5, "dirichlet:0.3"
SHARED: dict[str, Any] = {"learning_rate": 0.1, "batch_size": 20}
RECIPES: list[dict[str, Any]] = [
    {},
    {"server_optimizer": "momentum"},
    {"server_optimizer": "adagrad"},
    {"server_optimizer": "adam"},
    {"server_optimizer": "yogi"},
    {"proximal_mu": 0.1},
    {"learning_rate": 0.3},
    {"learning_rate": 0.3, "learning_rate_schedule": "cosine:100"},
    {"shuffle": True},
    {"shuffle": True, "max_examples": 100},
]


class _TargetReachedError(Exception):
    """Ends a simulation early."""


def build(folder: Path, options: Mapping[str, Any]) -> fl_client.BuiltPlan:
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([784]), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)])
    return fl_client.build_plan(model, loss="sparse_categorical_crossentropy", output=folder, **options)


def rounds_needed(training: fl_client.BuiltPlan, evaluation: fl_client.BuiltPlan, mnist: Path, seed: int) -> int:
    """One more than `MOST_ROUNDS` if those are not enough."""

    def stop_at_target(result: fl_client.RoundResult) -> None:
        if result.evaluation["metrics/accuracy"] >= TARGET:
            raise _TargetReachedError(result.round)

    try:
        fl_client.simulate(
            training.server_plan,
            state=training.server_state,
            examples=mnist / "train.tfrecord.gz",
            clients=CLIENTS,
            clients_per_round=CLIENTS_PER_ROUND,
            split=SPLIT,
            seed=seed,
            rounds=MOST_ROUNDS,
            eval_plan=evaluation.server_plan,
            eval_examples=mnist / "test.tfrecord.gz",
            workers=1,
            on_round=stop_at_target,
        )
    except _TargetReachedError as reached:
        return reached.args[0]
    return MOST_ROUNDS + 1


def as_flags(options: Mapping[str, Any]) -> str:
    flags = (f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}") for name, value in options.items())
    return f"`{' '.join(flags)}`" if options else "Federated averaging"


def as_text(rounds: int) -> str:
    return str(rounds) if rounds <= MOST_ROUNDS else f"over {MOST_ROUNDS}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, required=True, help="a folder with mnist/")
    parser.add_argument("--seeds", type=int, default=3, help="how many splits and draws of clients to try")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        evaluation = build(Path(scratch, "eval"), {"kind": "eval", "metrics": ["accuracy"], "batch_size": 1000})
        print_heading("Recipe", f"Rounds to {TARGET:.0%}: median", "Each seed")
        for options in RECIPES:
            training = build(Path(scratch, "train"), SHARED | options)
            needed = [
                rounds_needed(training, evaluation, arguments.kit / "mnist", seed) for seed in range(arguments.seeds)
            ]
            print_row(as_flags(options), as_text(statistics.median_high(needed)), ", ".join(map(as_text, needed)))


if __name__ == "__main__":
    main()

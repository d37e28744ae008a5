"""Flower's simulation of the network of android-cnn-train, with a Keras client. It runs in an environment of its own.

`benchmarks.simulation` starts it, in the environment that keeps Ray on loopback. It takes an .npz of images, a number
of rounds and Ray's arguments, and prints when each round ended.
"""

import functools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

CLIENTS, CLIENTS_PER_ROUND, BATCH_SIZE = 40, 10, 3


@functools.cache
def model() -> Any:
    """Kept for the worker's life, so that Keras traces its step only once."""
    import keras
    from keras import layers

    blocks = [
        each
        for width in (32, 64)
        for each in (layers.Conv2D(width, 5, 1, "same", activation="relu"), layers.MaxPooling2D())
    ]
    head = [layers.Flatten(), layers.Dense(512, "relu"), layers.Dense(10, "softmax")]
    network = keras.Sequential([keras.Input([28, 28, 1]), *blocks, *head])
    network.compile(keras.optimizers.SGD(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return network


def main(path: str, rounds: int, cluster: Any) -> None:
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server, ends = ClientApp(), ServerApp(), []

    def train(message: Any, context: Any) -> Any:
        from benchmarks.flower_baseline import model  # by name, or each call would get a copy with an empty cache

        share = slice(int(context.node_config["partition-id"]), None, CLIENTS)
        with np.load(path) as data:
            x, y = data["x"][share], data["y"][share]
        model().set_weights(message.content["arrays"].to_numpy_ndarrays())
        loss = model().fit(x, y, BATCH_SIZE, verbose=0).history["loss"][0]
        reply: dict[str, Any] = {
            "arrays": ArrayRecord(model().get_weights()),
            "metrics": MetricRecord({"num-examples": len(y), "loss": loss}),
        }
        return Message(RecordDict(reply), reply_to=message)

    def serve(grid: Any, context: Any) -> None:
        strategy = FedAvg(CLIENTS_PER_ROUND / CLIENTS, fraction_evaluate=0, min_train_nodes=CLIENTS_PER_ROUND)
        strategy.start(
            grid, ArrayRecord(model().get_weights()), rounds, evaluate_fn=lambda *_: ends.append(time.time())
        )

    client.train()(train)
    server.main()(serve)
    run_simulation(server, client, CLIENTS, backend_config={"client_resources": {"num_cpus": 1}, "init_args": cluster})
    print(json.dumps(ends[1:]))


if __name__ == "__main__":
    if not (Path.home() / "ray_bootstrap_config.yaml").exists():
        sys.exit("Run benchmarks.simulation instead: started by itself, Ray would contact cloud metadata servers.")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(
            FLWR_HOME=home, FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", PYTHONPATH=os.curdir
        )
        main(sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3]))

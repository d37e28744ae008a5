"""Times rounds of a network in PyTorch, and prints the seconds of each as JSON.

PyTorch has the easier task: its network is built and its examples are in memory, and it writes no file.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.measuring import own_peak_megabytes
from benchmarks.networks.in_torch import NETWORKS
from benchmarks.networks.workloads import LEARNING_RATE, WORKLOADS, Workload

OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "adam": functools.partial(torch.optim.Adam, fused=True),
}


def batches_of(workload: Workload) -> list[tuple[Tensor, Tensor]]:
    examples = workload.examples()
    inputs, labels = torch.as_tensor(examples["x"]), torch.as_tensor(examples["y"])
    if inputs.ndim == 4:
        inputs = inputs.movedim(-1, 1)  # a view, so the channels stay last in memory
    return list(zip(inputs.chunk(workload.steps), labels.chunk(workload.steps), strict=True))


def add_gradients(network: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    logits = network(inputs).flatten(end_dim=-2)
    nn.functional.cross_entropy(logits, labels.ravel()).backward()


def train_round(network: nn.Module, workload: Workload, batches: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """Returns how much each trained weight has changed."""
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    received = [weight.data.clone() for weight in trained]
    optimizer = OPTIMIZERS[workload.optimizer](trained, lr=LEARNING_RATE)
    for inputs, labels in batches:
        add_gradients(network, inputs, labels)
        optimizer.step()
        optimizer.zero_grad()
    return [new.data - old for new, old in zip(trained, received, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("--runs", type=int, default=4)
    arguments = parser.parse_args()

    torch.set_flush_denormal(True)
    workload = WORKLOADS[arguments.name]
    network = NETWORKS[arguments.name](workload).to(memory_format=torch.channels_last)
    batches, seconds = batches_of(workload), []
    for _ in range(arguments.runs):
        started = time.perf_counter()
        train_round(network, workload, batches)
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"seconds": seconds, "peak_megabytes": own_peak_megabytes()}))


if __name__ == "__main__":
    main()

"""Counts a network's weights, and the operations of one round's products and convolutions. Prints them as JSON."""

import argparse
import json
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

from benchmarks.networks.in_torch import NETWORKS
from benchmarks.networks.time_torch import add_gradients, batches_of
from benchmarks.networks.workloads import WORKLOADS


def convolution_gradient_operations(output: list[int], x: list[int], kernel: list[int], *rest: Any, **_: Any) -> int:
    """Each gradient costs as much as the convolution. PyTorch's own formula forgets the groups of a depthwise one."""
    wants_x, wants_kernel, _wants_bias = rest[-1]
    return sum([wants_x, wants_kernel]) * conv_flop_count(x, kernel, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    name = parser.parse_args().name
    workload = WORKLOADS[name]
    # The counter misses the CPU's fused LSTM and attention. On the meta device they fall apart into products.
    with torch.device("meta"):
        network = NETWORKS[name](workload)
    formulas = {torch.ops.aten.convolution_backward: convolution_gradient_operations}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        add_gradients(network, *(tensor.to("meta") for tensor in batches_of(workload)[0]))
    weights = {
        "all": sum(tensor.numel() for tensor in network.state_dict().values() if tensor.is_floating_point()),
        "trained": sum(weight.numel() for weight in network.parameters() if weight.requires_grad),
    }
    print(json.dumps({"weights": weights, "operations": workload.steps * counter.get_total_flops()}))


if __name__ == "__main__":
    main()

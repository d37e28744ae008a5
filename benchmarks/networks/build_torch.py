"""Builds the plans of the networks in PyTorch, each in a folder of its own. Needs the torch extra."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import fl_client
from benchmarks.measuring import one_of, print_heading, print_row
from benchmarks.networks.in_torch import NETWORKS
from benchmarks.networks.workloads import LEARNING_RATE, PLANS, WORKLOADS


def build_workload(name: str, folder: Path) -> bool:
    """Returns whether the build has checked the plan against PyTorch."""
    workload = WORKLOADS[name]
    examples = workload.examples()
    if examples["x"].ndim == 4:
        examples["x"] = np.ascontiguousarray(np.moveaxis(examples["x"], -1, 1))
    built = fl_client.build_plan(
        NETWORKS[name](workload),
        sample_input=torch.as_tensor(examples["x"][:2]),
        loss="sparse_categorical_crossentropy",
        optimizer=workload.optimizer,
        learning_rate=LEARNING_RATE,
        batch_size=workload.batch_size,
        embed_frozen=True,
        frozen_dtype=workload.frozen_dtype,
        output=folder,
    )
    np.savez(folder / "examples.npz", **examples)
    return built.checked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=Path, default=PLANS, help="they go into its folder `torch`")
    parser.add_argument("names", nargs="*", type=one_of(WORKLOADS), help="the networks (default: all)")
    arguments = parser.parse_args()
    print_heading("Network", "Build", "Checked against PyTorch")
    for name in arguments.names or WORKLOADS:
        torch.manual_seed(0)
        started = time.perf_counter()
        is_checked = build_workload(name, arguments.plans / "torch" / name)
        print_row(f"`{name}`", f"{time.perf_counter() - started:.0f} s", "yes" if is_checked else "no")


if __name__ == "__main__":
    main()

"""Put a trained server state back into its model (tensorflow or torch extra).

A .tflite output is for inference in an app, with stock LiteRT.
A PyTorch module gives its state_dict as .safetensors, and a pretrained model a folder for transformers.

examples:
  fl-client export-model model.keras --state my-plan/server_state.ckp --output trained.keras
  fl-client export-model model.keras --state my-plan/server_state.ckp --output trained.tflite
  fl-client export-model model.py:make --state my-plan/server_state.ckp --output trained.safetensors
"""

import argparse
from pathlib import Path

from fl_client.authoring import export_model
from fl_client.authoring.torch import is_module
from fl_client.cli import console, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model, as build-plan was given it")
    parser.add_argument("--state", required=True, type=Path, metavar="FILE", help="a server state of that plan")
    parser.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help="the .keras, .tflite or .safetensors file, or folder"
    )


def run(arguments: argparse.Namespace) -> int:
    with progress.shown("Exporting the model", quiet=arguments.json):
        model = export_model(arguments.model, arguments.state, output=arguments.output)
    weights = model.state_dict() if is_module(model) else model.weights
    report = {"output": str(arguments.output), "weights": len(weights)}
    if arguments.json:
        console.print_json(report)
    else:
        console.print_table(report.items())
    return 0

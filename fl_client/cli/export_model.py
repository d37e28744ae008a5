"""Put a trained server state back into its Keras model (tensorflow extra).

A .tflite output is for inference in an app, with stock LiteRT.

examples:
  fl-client export-model model.keras --state my-plan/server_state.ckp --output trained.keras
  fl-client export-model model.keras --state my-plan/server_state.ckp --output trained.tflite
"""

import argparse
from pathlib import Path

from fl_client.authoring import export_model
from fl_client.cli import console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.keras", help="the model that the plan was built from")
    parser.add_argument("--state", required=True, type=Path, metavar="FILE", help="a server state of that plan")
    parser.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help="the .keras or .tflite file to write"
    )


def run(arguments: argparse.Namespace) -> int:
    model = export_model(arguments.model, arguments.state, output=arguments.output)
    report = {"output": str(arguments.output), "weights": len(model.weights)}
    if arguments.json:
        console.print_json(report)
    else:
        console.print_table(report.items())
    return 0

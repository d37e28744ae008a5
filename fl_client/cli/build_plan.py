"""Build a federated plan from a Keras model, a PyTorch module or a pretrained model.

Keras needs the tensorflow extra, and the others the torch extra.
It writes plan.pb and checkpoint.ckp for devices, and server_plan.pb and server_state.ckp for the server.
The plan parses a feature for each of the model's inputs: by the input's name if you gave it one, else x.

examples:
  fl-client build-plan model.keras --loss sparse_categorical_crossentropy --metrics accuracy --output my-plan
  fl-client build-plan model.py:make --sample-input x.npy --loss sparse_categorical_crossentropy --output my-plan
  fl-client build-plan hf://distilbert/distilgpt2 --task causal-lm --lora 8 --output my-plan
"""

import argparse
from pathlib import Path

import attrs

from fl_client.authoring import build_plan
from fl_client.authoring.hub import is_pretrained
from fl_client.authoring.recipe import DEFAULT_SHUFFLE_BUFFER, SERVER_OPTIMIZERS
from fl_client.authoring.torch import is_module
from fl_client.cli import by_output, console, hub_options, options
from fl_client.cli.inspect import print_tensors
from fl_client.cli.inspection import inspect_file
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits

_OPTIONAL = (
    *("kind", "optimizer", "learning_rate", "batch_size", "epochs", "clip_norm", "noise_multiplier"),
    *("adaptive_clip", "secure_aggregation", "withhold_metrics", "collection", "label", "from_logits"),
    *("learning_rate_schedule", "server_optimizer", "server_learning_rate", "server_learning_rate_schedule"),
    *("proximal_mu", "max_examples", "max_steps", "shuffle", "embed_frozen", "frozen_dtype", "sample_input"),
)
MODEL_HELP = "a .keras file; FILE.py:FUNCTION, which is run to make a PyTorch module; hf://NAME, or such a folder"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, amount, count = parser.add_argument, options.number(float, at_least=0), options.number(int, at_least=1)
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--output", required=True, type=Path, metavar="DIR", help="where to write the four files")
    add("--sample-input", metavar="FILE", help="a batch for a PyTorch module: a .npy file, or .npz for inputs by name")
    by_output.add_arguments(parser)
    add(
        "--from-logits",
        action=argparse.BooleanOptionalAction,
        help="whether a cross-entropy takes logits or probabilities (default: read from what the model computes)",
    )
    add("--kind", choices=["train", "eval"], help="an eval plan sends only metrics (default: %(default)s)")
    add("--optimizer", metavar="NAME", help="sgd, momentum, adam, adamw, rmsprop, adagrad... (default: %(default)s)")
    add("--learning-rate", type=amount, metavar="RATE", help="default: the optimizer's own in its framework")
    add(
        "--learning-rate-schedule",
        metavar="KIND:N",
        help="lower the rate from round to round: cosine:ROUNDS, linear:ROUNDS or exponential:FACTOR",
    )
    add("--server-optimizer", choices=SERVER_OPTIMIZERS, help="what applies the mean update (default: %(default)s)")
    add(
        "--server-learning-rate",
        type=amount,
        metavar="RATE",
        help="default: 1 for sgd and momentum, 0.1 for adagrad, 0.01 for adam and yogi",
    )
    add("--server-learning-rate-schedule", metavar="KIND:N", help="like --learning-rate-schedule")
    add("--proximal-mu", type=amount, metavar="MU", help="FedProx: pull a client's weights towards the round's model")
    add("--batch-size", type=count, metavar="N", help="default: %(default)s")
    add("--epochs", type=count, metavar="N", help="passes over a client's examples (default: %(default)s)")
    add("--max-examples", type=count, metavar="N", help="the most examples that a client uses in a round")
    add("--max-steps", type=count, metavar="N", help="the most batches in a client's round, over all epochs")
    add(
        "--shuffle",
        nargs="?",
        const=True,
        type=count,
        metavar="N",
        help=f"take examples in a new order each round, from a buffer of N ({DEFAULT_SHUFFLE_BUFFER} unless given)",
    )
    add(
        "--embed-frozen",
        action=argparse.BooleanOptionalAction,
        help="put frozen weights in the plan, not in each round's checkpoint (default: for a pretrained model)",
    )
    add("--frozen-dtype", choices=["float32", "int8"], help="int8 stores embedded matrices in a quarter of the space")
    add("--clip-norm", type=amount, metavar="NORM", help="the largest L2 norm of a client's update")
    add("--noise-multiplier", type=amount, metavar="Z", help="the server adds noise of Z clipping norms to the sum")
    add(
        "--adaptive-clip",
        type=amount,
        metavar="QUANTILE",
        help="move the clipping norm, from --clip-norm, towards this quantile of the clients' norms, such as 0.5",
    )
    add("--secure-aggregation", action="store_true", help="let the server see only sums; training needs --clip-norm")
    add("--withhold-metrics", action="store_true", help="send no loss, metrics or example count; clients count alike")
    add("--collection", metavar="URI", help="the collection that the plan reads (default: %(default)s)")
    add(
        "--label", metavar="NAME", help="the feature that holds the label (default: y, or label for a pretrained model)"
    )
    add(
        "--default",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a feature's value where an example lacks it: one for all its places, or a list as [1,2]; repeatable",
    )
    hub_options.add_arguments(parser)
    parser.set_defaults(**{name: (build_plan.__kwdefaults__ or {})[name] for name in _OPTIONAL})


def run(arguments: argparse.Namespace) -> int:
    built = build_plan(
        arguments.model,
        output=arguments.output,
        defaults=_defaults(arguments.default),
        **by_output.keywords(arguments),
        **hub_options.keywords(arguments),
        **{name: getattr(arguments, name) for name in _OPTIONAL},
    )
    files = {name: str(path) for name, path in attrs.asdict(built).items() if isinstance(path, Path)}
    features = inspect_file(built.plan, Limits())["features"]
    if arguments.json:
        facts = {name: getattr(built, name) for name in ("unsupported_ops", "has_tflite", "checked", "can_predict")}
        console.print_json({**files, "features": features, **facts})
        return 0
    framework = "PyTorch" if is_module(arguments.model) or is_pretrained(arguments.model) else "Keras"
    verdict = f"no, for lack of {', '.join(built.unsupported_ops)}" if built.unsupported_ops else "yes"
    console.print_table(
        [
            *((name.replace("_", " "), path) for name, path in files.items()),
            ("graphs", "TFLite and GraphDef" if built.has_tflite else "GraphDef alone"),
            (f"checked against {framework}", "yes" if built.checked else "no"),
            ("runs without TensorFlow", verdict),
            ("can predict", "yes" if built.can_predict else "no"),
        ]
    )
    print_tensors("features", features)
    return 0


def _defaults(words: list[str]) -> dict[str, str] | None:
    pairs = [word.partition("=") for word in words]
    if not all(name and equals for name, equals, _ in pairs) or len({name for name, _, _ in pairs}) < len(pairs):
        raise InvalidArgumentError("Give --default as NAME=VALUE, once for each feature that is to have one.")
    return {name.strip(): value for name, _, value in pairs} or None

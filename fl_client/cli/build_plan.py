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
from fl_client.authoring.hub.settings import DEFAULT_MAX_LENGTH, TASKS
from fl_client.authoring.recipe import DEFAULT_SHUFFLE_BUFFER, SERVER_OPTIMIZERS
from fl_client.authoring.torch import is_module
from fl_client.cli import by_output, console, options, progress
from fl_client.cli.inspect import print_tensors
from fl_client.cli.inspection import inspect_file
from fl_client.cli.layout import Groups
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits

_OPTIONAL = (
    *("kind", "optimizer", "learning_rate", "batch_size", "epochs", "clip_norm", "noise_multiplier"),
    *("adaptive_clip", "secure_aggregation", "withhold_metrics", "collection", "label", "from_logits"),
    *("learning_rate_schedule", "server_optimizer", "server_learning_rate", "server_learning_rate_schedule"),
    *("proximal_mu", "max_examples", "max_steps", "shuffle", "embed_frozen", "frozen_dtype", "sample_input"),
    *("check_examples", "task", "lora", "lora_targets", "max_length"),
)
_DEFAULTS = {name: (build_plan.__kwdefaults__ or {})[name] for name in _OPTIONAL}
_amount, _count = options.number(float, at_least=0), options.number(int, at_least=1)
_MODEL_HELP = "a .keras file; FILE.py:FUNCTION, which is run to make a PyTorch module; hf://NAME, or such a folder"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    groups = Groups(parser)

    add = groups.files.add_argument
    add("--output", required=True, type=Path, metavar="DIR", help="where to write the four files")
    add("--kind", choices=["train", "eval"], help="an eval plan sends only metrics")
    add("--collection", metavar="URI", help="the collection that the plan reads")
    add("--sample-input", metavar="FILE", help="a batch for a PyTorch module: a .npy file, or .npz for inputs by name")
    add("--check-examples", metavar="PATH", help="for the build's check (default: made up)")

    add = groups.features.add_argument
    add("--label", metavar="NAME", help="the label's feature (default: y, or label for a pretrained model)")
    by_output.add_arguments(groups)
    add(
        "--defaults",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a feature's value where an example lacks it: one for all its places, or a list as [1,2]; repeatable",
    )
    groups.loss.add_argument(
        "--from-logits",
        action=argparse.BooleanOptionalAction,
        help="whether a cross-entropy takes logits or probabilities (default: read from what the model computes)",
    )

    add = groups.pretrained.add_argument
    add("--task", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    add("--lora", type=_count, metavar="RANK", help="train only an adapter and the head (default: train everything)")
    add("--lora-targets", metavar="A,B", help="the layers to adapt (default: peft's choice, or else all)")
    add("--max-length", type=_count, metavar="N", help=f"the most tokens of a text (default: {DEFAULT_MAX_LENGTH})")

    _add_training(groups)
    _add_privacy(groups)
    parser.set_defaults(**_DEFAULTS)


def _add_training(groups: Groups) -> None:
    add = groups.training.add_argument
    add("--optimizer", metavar="NAME", help="sgd, momentum, adam, adamw, rmsprop, adagrad...")
    add("--learning-rate", type=_amount, metavar="RATE", help="default: the optimizer's own in its framework")
    add(
        "--learning-rate-schedule",
        metavar="KIND:N",
        help="lower the rate by round: cosine:ROUNDS, linear:ROUNDS or exponential:FACTOR (default: keep it)",
    )
    add("--batch-size", type=_count, metavar="N", help="examples in a step")
    add("--epochs", type=_count, metavar="N", help="passes over a device's examples")
    add("--max-examples", type=_count, metavar="N", help="the most that a device uses in a round (default: all)")
    add("--max-steps", type=_count, metavar="N", help="the most batches in a round, over all epochs (default: all)")
    add(
        "--shuffle",
        nargs="?",
        const=True,
        type=_count,
        metavar="N",
        help=f"take examples in a new order each round, from a buffer of N ({DEFAULT_SHUFFLE_BUFFER} unless given)",
    )
    add("--proximal-mu", type=_amount, metavar="MU", help="FedProx: pull a device's weights towards the round's model")
    add(
        "--embed-frozen",
        action=argparse.BooleanOptionalAction,
        help="put frozen weights in the plan, not in each round's checkpoint (default: for a pretrained model)",
    )
    add(
        "--frozen-dtype",
        choices=["float32", "int8"],
        help="int8 stores embedded matrices in a quarter of the space (default: as they are)",
    )

    add = groups.server_update.add_argument
    add("--server-optimizer", choices=SERVER_OPTIMIZERS, help="what applies the mean update")
    add(
        "--server-learning-rate",
        type=_amount,
        metavar="RATE",
        help="default: 1 for sgd and momentum, 0.1 for adagrad, 0.01 for adam and yogi",
    )
    add("--server-learning-rate-schedule", metavar="KIND:N", help="like --learning-rate-schedule")


def _add_privacy(groups: Groups) -> None:
    add = groups.privacy.add_argument
    add("--clip-norm", type=_amount, metavar="NORM", help="the largest L2 norm of an update (default: no clipping)")
    add("--noise-multiplier", type=_amount, metavar="Z", help="the server adds noise of Z clipping norms to the sum")
    add(
        "--adaptive-clip",
        type=_amount,
        metavar="QUANTILE",
        help="move the clipping norm, from --clip-norm, towards this quantile of the devices' norms, such as 0.5",
    )
    add("--withhold-metrics", action="store_true", help="send no loss, metrics or example count; devices count alike")
    groups.secure.add_argument(
        "--secure-aggregation", action="store_true", help="let the server see only sums; training needs --clip-norm"
    )


def run(arguments: argparse.Namespace) -> int:
    with progress.shown("Building the plan", quiet=arguments.json):
        built = build_plan(
            arguments.model,
            output=arguments.output,
            defaults=_defaults(arguments.defaults),
            **by_output.keywords(arguments),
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
        raise InvalidArgumentError("Give --defaults as NAME=VALUE, once for each feature that is to have one.")
    return {name.strip(): value for name, _, value in pairs} or None

"""Commands as a user of the first release would run them. Both that release and today's code run this file."""

import contextlib
import io
import json
import shlex

from fl_client import cli

SAMPLES = (
    *("digits", "appended-slices", "constant-inputs", "direct-query"),
    *("eligibility", "example-query", "local-compute", "secure-aggregation"),
)
BUILT = {
    "train": "",
    "eval": "--kind eval",
    "tuned": "--optimizer adam --learning-rate 0.05 --batch-size 7 --epochs 2 --clip-norm 0.5 --noise-multiplier 1 "
    "--collection app:/other --label Y --label-dtype float32",
}
BUILD = "build-plan model.keras --loss sparse_categorical_crossentropy --metrics accuracy"


def run_built(name):
    return f"run-plan {name}/plan.pb --examples data.csv --output {name}.ckp --state-dir device --task {name}"


def simulate(output, rounds):
    return (
        f"simulate train/server_plan.pb --examples data.csv --clients 5 --clients-per-round 3 --rounds {rounds} "
        "--split dirichlet:0.5 --dropout 0.2 --seed 3 --eval-plan eval/server_plan.pb --eval-examples data.csv "
        f"--workers 1 --output {output} --history {output}/history.bp --history-weights"
    )


COMMANDS = [
    *(f"run-plan plans/{name}/plan.pb --output {name}.out --state-dir device --task {name}" for name in SAMPLES),
    *(f"inspect plans/{name}/plan.pb" for name in SAMPLES),
    *(f"{BUILD} {flags} --output {name}" for name, flags in BUILT.items()),
    *map(run_built, BUILT),
    simulate("begun", 2),
    simulate("whole", 4),
    "simulate tuned/server_plan.pb --examples data.csv --clients 2 --clients-per-round 2 --rounds 1 --workers 1 "
    "--output noisy",
    "export-model model.keras --state whole/server_state.ckp --output trained.keras",
    "inspect digits.out",
    "convert data.csv --plan train/plan.pb --output data.tfrecord",
    "run-plan train/plan.pb --examples data.tfrecord --state-dir profiled --profile profile.json",
    "profile profile.json",
    # Failures, each with an exit code of its own.
    "run-plan data.csv --state-dir device",
    "run-plan plans/digits/plan.pb --examples data.csv --state-dir device",
    "run-plan plans/digits/plan.pb --checkpoint train/checkpoint.ckp --state-dir device",
    "inspect absent.pb",
    "opstats --state-dir device",
    "fleet device begun/devices --output fleet.db",
]


def run(command):
    """The exit code, and the objects that the command prints with --json."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        code = cli.run([*shlex.split(command), "--json"])
    return [code, list(map(json.loads, printed.getvalue().splitlines()))]


def keys(value, path=""):
    """The path to each key in what a command printed, and the type of each value that is not null."""
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in {f"{path}.{name}", *keys(each, f"{path}.{name}")}}
    if isinstance(value, list):
        return {key for each in value for key in keys(each, f"{path}[]")}
    return set() if value is None else {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


if __name__ == "__main__":
    print(json.dumps({command: run(command) for command in COMMANDS}))

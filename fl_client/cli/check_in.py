"""Get a task from an FCP server, run it, and send the update back (checkin extra).

The server says when the device may come back. Until then, or while a condition of --when fails, a plain check-in ends
at once as TOO_EARLY, and one with --rounds or --forever waits. With --json it prints a line for each round.

examples:
  fl-client check-in --server https://fl.example.org --population keyboards --examples app.db \\
      --policy policy.toml --api-key-file key.txt
  fl-client check-in --server https://eu.example.org#region:eu --server https://us.example.org#region:us \\
      --tags region:eu --population keyboards --examples app:/train=app.db --policy policy.toml --forever
  fl-client check-in --server https://fl.example.org --population keyboards --examples app.db \\
      --policy policy.toml --forever --when idle,charging,unmetered --keep-model model

exit codes:
  0 success, rejected or too early; 2 to 7 as for run-plan; 8 declined, 9 aborted by the server,
  10 network error, 11 server error. With --rounds, that of the last round that failed.
"""

import argparse
import functools
import itertools
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from fl_client.checkin.client import SECONDS_BETWEEN_TRIES, CheckInClient, IfEarly
from fl_client.checkin.conditions import pause, sensors
from fl_client.checkin.results import CheckInResult
from fl_client.cli import console, options, progress
from fl_client.cli.layout import Groups
from fl_client.opstats.records import local_time
from fl_client.result import Outcome
from fl_client.stores import locations

_DEFAULTS = {
    name: value
    for name, value in (CheckInClient.__init__.__kwdefaults__ or {}).items()
    if name not in ("api_key", "limits")
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups, count, seconds = Groups(parser), options.number(int, at_least=1), options.number(float, at_least=0)

    add = groups.network.add_argument
    add("--server", action="append", required=True, metavar="URL[#TAGS]", help="repeat it for further endpoints")
    add("--api-key-file", type=Path, metavar="FILE", help="a file that holds the server's API key")
    add("--tags", metavar="TAGS", help="use only endpoints with all of these, as in region:eu,tier:a")
    add("--ca-file", type=Path, metavar="FILE", help="certificates to trust beside the usual ones, in PEM format")
    add("--connections", type=count, metavar="N", help="the most to have open at once")
    add(
        "--slices-per-package", type=count, metavar="N", help="in federated select, what one connection fetches in turn"
    )
    add("--network-timeout", type=seconds, metavar="SECONDS", help="how long a call may stall")
    add("--retry-delay", type=seconds, metavar="SECONDS", help="scales the waits between retries")

    add = groups.rounds.add_argument
    add("--population", required=True, metavar="NAME", help="its name on the server")
    either = groups.rounds.add_mutually_exclusive_group().add_argument
    either("--rounds", type=count, metavar="N", help="check in this often, each time when it is due (default: once)")
    either("--forever", action="store_true", help="go on until SIGINT or SIGTERM")
    add("--now", action="store_true", help="check in at once, even if that is not due; for trying out a server")
    add(
        "--when",
        type=options.checked(sensors.parse_names),
        action="extend",
        metavar="CONDITIONS",
        help=f"call the server and compute only while these hold; any of {','.join(sensors.NAMES)} (default: always)",
    )
    add(
        "--longest-pause", type=seconds, metavar="SECONDS", help="give a round up once a condition has failed this long"
    )

    add = groups.files.add_argument
    options.add_examples(groups.files, required=True, what="this device's examples")
    add("--keep-model", metavar="DIR", help="keep the latest model here, as plan.pb and checkpoint.ckp")
    add("--keep-task", metavar="NAME", help="the task whose model to keep, if there are several; * stands for any text")

    groups.privacy.add_argument(
        "--policy", type=Path, metavar="FILE.toml", help="the rules for what may leave this device (default: anything)"
    )
    options.add_computation(groups.computation)
    options.add_state_dir(groups.records)
    parser.set_defaults(**_DEFAULTS)


def run(arguments: argparse.Namespace) -> int:
    client = CheckInClient(
        arguments.server,
        state_dir=arguments.state_dir,
        api_key=options.read_key(arguments.api_key_file),
        limits=options.limits_of(arguments),
        **{name: getattr(arguments, name) for name in _DEFAULTS},
    )
    patience: IfEarly = "wait" if arguments.rounds or arguments.forever else "return"
    code, examples = 0, locations.by_uri(arguments.examples)
    check_in = functools.partial(
        client.check_in,
        arguments.population,
        examples=examples,
        keep_model=arguments.keep_model,
        keep_task=arguments.keep_task,
    )
    pause.log.setLevel(logging.INFO)  # it says when the device waits, pauses and resumes
    with client, console.stop_signals() as is_stopped:
        if not arguments.forever:  # a service may well start before the app has stored anything
            for _, source in arguments.examples:
                locations.files_at(locations.split_source(source)[0])
        for number in itertools.count(1) if arguments.forever else range(1, (arguments.rounds or 1) + 1):
            if_early = "go" if arguments.now and number == 1 else patience
            if if_early == "wait" and (due := client.next_check_in(arguments.population)) > time.time() + 1:
                console.note(f"Waiting until {local_time(due)}, when the next check-in is due.")
            attempt = functools.partial(check_in, if_early=if_early, should_abort=is_stopped)
            with progress.shown("Waiting to check in", quiet=arguments.json):
                result = _once_conditions_hold(attempt) if patience == "wait" else attempt()
            if arguments.forever and is_stopped() and result.endpoint is None:
                return 0
            _show(number, result, client, as_json=arguments.json)
            code = console.EXIT_CODES[result.outcome] or code
            if is_stopped():
                return 0 if arguments.forever else code
            if result.outcome is Outcome.INVALID_ARGUMENT and result.endpoint is None:
                break  # the state directory is at fault, so no window could be stored to wait for
    return code


def _once_conditions_hold(attempt: Callable[[], CheckInResult]) -> CheckInResult:
    """With --now the client waits for nothing, so the command does."""
    awaited = ""
    while (result := attempt()).outcome is Outcome.TOO_EARLY:
        if result.message != awaited:
            pause.log.info("Waiting. %s", awaited := result.message)
        time.sleep(SECONDS_BETWEEN_TRIES)
    return result


def _show(number: int, result: CheckInResult, client: CheckInClient, *, as_json: bool) -> None:
    tasks: list[dict[str, Any]] = [
        {
            "name": task.name,
            "outcome": task.outcome.name,
            "message": task.message,
            "example_count": task.run.example_count if task.run else 0,
            "seconds": task.run.seconds if task.run else 0.0,
            "warnings": list(task.run.warnings) if task.run else [],
            "model_kept": task.model_kept,
        }
        for task in result.tasks
    ]
    if as_json:
        calls = {kind: attrs.asdict(stats) for kind, stats in client.call_stats().items()}
        fields = attrs.asdict(result, recurse=False)
        console.print_json({"round": number, **fields, "outcome": result.outcome.name, "tasks": tasks, "calls": calls})
    else:
        print(f"round {number}: {result.outcome.name}")
        console.print_table(map(_row, tasks), indent=2)
    sys.stdout.flush()
    for task in tasks:
        for warning in task["warnings"]:
            console.note(f"Warning: task {task['name']!r}: {warning}")
    if result.outcome is Outcome.TOO_EARLY:
        console.note(f"{result.message} Wait with --rounds 1{'' if result.unmet_conditions else ', or go with --now'}.")
    elif result.message:
        console.note(result.message)


def _row(task: dict[str, Any]) -> list[str]:
    figures = [f"{task['example_count']:,} examples", f"{task['seconds']:.2f} s"]
    return [task["name"], task["outcome"], *figures, "model kept" if task["model_kept"] else ""]

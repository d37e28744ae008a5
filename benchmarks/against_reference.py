"""Runs fl-client and TFLite with the Flex delegate side by side. Run it from a base install."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import fl_client
from benchmarks.measuring import measure, print_heading, print_row

EXAMPLES = 2000
COMMAND_CASE = "android-mlp-train"


def compare_runs(reference: list[object], case: Path, rounds: int) -> None:
    """The contenders take turns, so that a slow spell of the machine hits them alike."""
    size = [case, f"--examples={EXAMPLES}", "--runs=3"]
    ours = [sys.executable, "-m", "benchmarks.time_plan", *size]
    commands = [ours, ["env", "FL_CLIENT_DISABLE=c", *ours], *([*reference, *size, f"--threads={n}"] for n in (1, 2))]
    runs = [[json.loads(measure(command).output)["seconds"] for command in commands] for _ in range(rounds)]
    by_command = list(zip(*runs, strict=True))
    first, _, *their_first = (statistics.median(seconds[0] for seconds in each) for each in by_command)
    warm, without_c, *theirs = (statistics.median(t for seconds in each for t in seconds[1:]) for each in by_command)
    speeds = (f"{other / own:.1f}x" for own, other in ((first, min(their_first)), (without_c, min(theirs))))
    print_row(f"`{case.name}`", f"{warm:.3f} s", f"{min(theirs):.3f} s", f"**{min(theirs) / warm:.1f}x**", *speeds)


def compare_commands(reference: list[object], case: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command = [Path(sys.executable).with_name("fl-client"), "run-plan", case / "plan.pb"]
        command += [f"--output={scratch}/update.ckp", f"--state-dir={scratch}"]
        pairs = [(measure(command), measure([*reference, case])) for _ in range(2 * rounds + 1)][1:]
    for label, field, unit in (("time", "seconds", "{:.2f} s"), ("peak memory", "peak_megabytes", "{:.0f} MB")):
        ours, theirs = (statistics.median(getattr(run, field) for run in side) for side in zip(*pairs, strict=True))
        print_row(label, unit.format(ours), unit.format(theirs), f"1/{theirs / ours:.1f}")


def installed_megabytes(python: object) -> float:
    """All of site-packages, pip and compiled bytecode included."""
    folder = Path(measure([python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]).output.strip())
    return _megabytes(folder)


def own_megabytes() -> float:
    """An editable install leaves the package out of site-packages."""
    if "site-packages" in Path(fl_client.__file__).parts:
        return 0
    with tempfile.TemporaryDirectory() as target:
        measure([sys.executable, "-m", "pip", "install", "--no-deps", f"--target={target}", Path(__file__).parents[1]])
        return _megabytes(Path(target))


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, required=True, help="a folder with reference/reference.py and cases/")
    parser.add_argument("--reference-python", required=True, help="a Python that has tensorflow-cpu 2.18.1")
    parser.add_argument("--cases", type=Path, action="append", default=[], help="a folder of further cases")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("names", nargs="*", help="cases to run (default: all)")
    arguments = parser.parse_args()
    cases, script = arguments.kit / "cases", arguments.kit / "reference" / "reference.py"
    if not script.is_file():
        parser.error(f"there is no {script}; give the kit's folder, as in `make benchmark KIT=DIR`")
    reference = [arguments.reference_python, script]

    print_heading(f"{EXAMPLES:,} examples", "fl-client", "Reference", "Speed", "First run", "Without C")
    for case in (case for folder in (cases, *arguments.cases) for case in sorted(folder.iterdir())):
        if case.name in (arguments.names or [case.name]):
            compare_runs(reference, case, arguments.rounds)
    print_heading(f"Whole command, `{COMMAND_CASE}`", "fl-client", "Reference", "Ratio")
    compare_commands(reference, cases / COMMAND_CASE, arguments.rounds)
    ours, theirs = (
        installed_megabytes(sys.executable) + own_megabytes(),
        installed_megabytes(arguments.reference_python),
    )
    print_row("installed", f"{ours:.0f} MB", f"{theirs:,.0f} MB", f"1/{theirs / ours:.1f}")


if __name__ == "__main__":
    main()

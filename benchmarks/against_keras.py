"""Runs each network's plan from PyTorch beside its twin from Keras. Run it from a base install."""

import sys

from benchmarks.measuring import one_of, print_heading, print_row
from benchmarks.networks.turns import create_parser, plan_command, take_turns
from benchmarks.networks.workloads import WORKLOADS


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("names", nargs="*", type=one_of(WORKLOADS), help="the networks (default: all)")
    parser.add_argument("--cpu-time", action="store_true", help="CPU time on one thread, for a busy machine")
    arguments = parser.parse_args()
    names, plans = arguments.names or WORKLOADS, arguments.plans
    if missing := [name for name in names if not (plans / "torch" / name / "plan.pb").is_file()]:
        build = f"python -m benchmarks.networks.build_torch --plans={plans} {' '.join(missing)}"
        sys.exit(f"Plans are missing in {plans / 'torch'}. Build them where PyTorch is installed: {build}")
    options = ["--cpu-time", "--threads=1"] if arguments.cpu_time else []
    print_heading("From PyTorch, and as a share of Keras's", "First run", "Later runs", "Peak memory")
    for name in names:
        commands = [plan_command(folder / name, *options) for folder in (plans / "torch", plans)]
        ours, twin = take_turns(commands, arguments.turns)
        pairs = zip(("{:.2f} s", "{:.2f} s", "{:,.0f} MB"), ours, twin, strict=True)
        print_row(f"`{name}`", *(f"{unit.format(a)}, {a / b:.0%}" for unit, a, b in pairs))


if __name__ == "__main__":
    main()

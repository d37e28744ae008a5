"""One thread against two, while other programs keep the cores busy."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.measuring import one_of, print_heading, print_row
from benchmarks.networks.turns import create_parser, plan_command, take_turns
from benchmarks.networks.workloads import WORKLOADS

# Few large steps, and many small ones.
DEFAULT_NAMES = ["cnn", "mobilenet-v2", "bi-gru"]


@contextlib.contextmanager
def busy_programs(count: int) -> Iterator[None]:
    """Each also ends by itself if this process is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(process.kill)
        yield


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("names", nargs="*", type=one_of(WORKLOADS), default=DEFAULT_NAMES, help="the networks")
    arguments = parser.parse_args()

    cores = len(os.sched_getaffinity(0))
    print_heading("Later runs", "Busy programs", "One thread", "Two threads", "Speed of two")
    for name in arguments.names:
        commands = [plan_command(arguments.plans / name, "--runs=2", f"--threads={threads}") for threads in (1, 2)]
        for programs in (cores - 1, cores):
            with busy_programs(programs):
                one, two = (figures.later_seconds for figures in take_turns(commands, arguments.turns))
            print_row(f"`{name}`", programs, f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}x")


if __name__ == "__main__":
    main()

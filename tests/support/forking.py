"""Runs a function of a test file in a fresh process, where it may fork. pytest's own has TensorFlow's threads."""

import inspect
import os
import signal
import textwrap
import traceback

from tests.support.cli import finish, python

_PRELUDE = """
import os, sys, threading, time, warnings
from pathlib import Path
import fl_client
from tests.support.forking import fork, in_child, join
from tests.support.paths import DIGITS
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
"""


def start_alone(function, *arguments, **options):
    """The function gets its arguments as text, and sees only the names of the prelude and its own imports."""
    source = textwrap.dedent(inspect.getsource(function))
    return python(f"{_PRELUDE}\n{source}\n{function.__name__}(*sys.argv[1:])", *arguments, **options)


def complaints(output):
    return [line for line in output.err.splitlines() if not line.startswith("The C module was not built")]


def run_alone(function, *arguments):
    output = finish(start_alone(function, *arguments))
    assert (output.code, complaints(output)) == (0, []), output.err
    return output.out


def fork(work):
    """Returns the child's id. A child that hangs is ended by an alarm."""
    if child := os.fork():
        return child
    signal.alarm(40)
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def join(child):
    assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"


def in_child(work):
    join(fork(work))

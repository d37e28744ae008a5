"""The command, in this process and in one of its own."""

import json
import os
import subprocess
import sys

import attrs

from fl_client import cli
from tests.support.paths import ROOT

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None; "


@attrs.frozen
class Output:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def in_process(capsys, *arguments):
    try:
        code = cli.run(list(map(str, arguments)))
    except SystemExit as stop:
        code = stop.code
    return Output(code, *capsys.readouterr())


def python(code, *arguments, **options):
    """Starts Python on `code`, with this checkout importable."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], env=environment, **options)


def finish(process):
    out, err = process.communicate(timeout=120)
    return Output(process.returncode, out, err)


def start_command(*arguments, tensorflow=False, **options):
    prelude = "" if tensorflow else WITHOUT_TENSORFLOW
    return python(prelude + "from fl_client.cli import main; main()", *arguments, **options)

"""The C module under the sanitizers, and the package without it."""

import os
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

from tests.support.cli import finish, python
from tests.support.paths import DIGITS, ROOT

MODULE = "fl_client.runtime.native._machine"
WITH_THIS_MODULE = f"""
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location({MODULE!r}, sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
from fl_client.runtime import native
assert native.module.__file__ == sys.argv[1]
sys.exit(pytest.main(["-q", "-x", "-s", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads GCC's sanitizer into Python")
@pytest.mark.slow
def test_the_kernels_under_address_sanitizer(tmp_path):
    library = tmp_path / "_machine.so"
    flags = "-shared -fPIC -O1 -fwrapv -pthread -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    sources = sorted((ROOT / "fl_client/runtime/native/c").glob("*.c"))
    subprocess.run(
        ["gcc", *flags.split(), "-I", np.get_include(), "-I", sysconfig.get_path("include"), *sources, "-o", library],
        check=True,
    )
    preloaded = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    environment = {**os.environ, "LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    large_step = "test_large_steps.py::test_a_large_step_gives_the_interpreters_result_on_any_number_of_threads"
    tests = ["tests/runtime/test_native.py", f"tests/runtime/{large_step}[0]", f"tests/runtime/{large_step}[1]"]
    command = [sys.executable, "-c", WITH_THIS_MODULE, library, *tests]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[:3000]


def test_without_the_module_it_works_and_says_so(tmp_path):
    code = f"import sys; sys.modules[{MODULE!r}] = None; from fl_client.cli import main; main()"
    output = finish(python(code, "run-plan", DIGITS / "plan.pb", "--json", cwd=tmp_path))
    assert output.json["scalars"]["metrics/loss"] == pytest.approx(1.11329, rel=1e-4)
    assert "slower NumPy path" in output.err
    assert "slower NumPy path" in finish(python(code, "--version")).out

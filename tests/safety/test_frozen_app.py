"""`isolate` in an app that has been frozen into an executable."""

import subprocess
import sys

import pytest

from fl_client import Outcome, run_plan
from fl_client.engines.isolation import process, warm
from tests.support.paths import DIGITS, ROOT, files_of

APP = """
import sys
print("started", flush=True)
import fl_client
files = {"checkpoint": sys.argv[1] + "/checkpoint.ckp", "examples": sys.argv[1] + "/examples.tfrecord"}
result = fl_client.run_plan(sys.argv[1] + "/plan.pb", **files, isolate=True)
print(result.outcome.name, result.message, result.example_count, *sorted(result.protections))
"""
# These would only make the test slower.
LEFT_OUT = ["PIL", "cryptography", "httpx", "hypothesis", "pandas", "pyarrow", "setuptools", "starlette", "uvicorn"]


@pytest.mark.slow
def test_pyinstaller(tmp_path):
    pytest.importorskip("PyInstaller")
    (tmp_path / "app.py").write_text(APP)
    freeze = [sys.executable, "-m", "PyInstaller", "--log-level=ERROR", f"--paths={ROOT}", "app.py"]
    subprocess.run([*freeze, *(f"--exclude-module={name}" for name in LEFT_OUT)], cwd=tmp_path, check=True)
    assert [name for name in ("tensorflow", "torch") if (tmp_path / "dist/app/_internal" / name).exists()] == []
    printed = subprocess.check_output([tmp_path / "dist/app/app", DIGITS], text=True, timeout=120)
    protections = run_plan(**files_of(DIGITS), isolate=True).protections
    assert printed.split() == ["started", "SUCCESS", "1797", *sorted(protections)]


def test_an_app_without_the_hook_is_not_started_again(monkeypatch, tmp_path):
    warm.end_all()
    monkeypatch.setattr("sys.frozen", True, raising=False)
    monkeypatch.setattr(process, "_SCRIPT", tmp_path / "sandbox.py")
    result = run_plan(**files_of(DIGITS), isolate=True)
    assert result.outcome is Outcome.INVALID_ARGUMENT
    assert "Build it with PyInstaller" in result.message

"""A release itself, from this repository's history. It runs on this environment's libraries, without its C module."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import keras
import numpy as np
import pytest

from fl_client.common import files
from tests.serving.conftest import serve  # noqa: F401
from tests.support.fcp_server import FcpServer, digits_task
from tests.support.paths import ROOT

COMMIT = os.environ.get("FL_CLIENT_RELEASE", "62250eb")


@attrs.frozen
class Release:
    root: Path

    def python(self, *arguments):
        """What Python prints, in the current folder, with the release in place of this checkout."""
        command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(self.root)}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that a function has filled. Parallel workers share it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made(name, fill):
        (holder := shared / name).mkdir(exist_ok=True)
        with files.locked(holder):
            if not (holder / "done").exists():
                with contextlib.chdir(tmp_path_factory.mktemp(name)):
                    fill()
                    shutil.copytree(".", holder / "done", symlinks=True)
        return holder / "done"

    return made


@pytest.fixture(scope="session")
def release(made_once):
    def unpack():
        if not (ROOT / ".git").exists() or not shutil.which("git"):
            pytest.skip(f"release {COMMIT} comes from git's history, and this is no clone")
        archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
        if archive.returncode:
            pytest.skip(f"this clone's history lacks release {COMMIT}; try `git fetch --unshallow`")
        subprocess.run(["tar", "-x"], input=archive.stdout, check=True)

    release = Release(made_once("release", unpack))
    with contextlib.chdir(release.root.parent):
        assert release.python("-c", "import fl_client; print(fl_client.__file__)").startswith(str(release.root))
    return release


@pytest.fixture(scope="session")
def inputs(release, made_once):
    """What the release's docs take their reader to have."""

    def write():
        Path("plans").symlink_to(release.root / "plans")
        Path("examples").symlink_to(release.root / "examples")
        Path("key.txt").write_text("my-key\n")
        rows = (f"{a:.3f},{b:.3f},{int(a > b)}\n" for a, b in np.random.default_rng(0).normal(size=(60, 2)))
        Path("data.csv").write_text("x_0,x_1,y\n" + "".join(rows))
        last = keras.layers.Dense(2, kernel_initializer=keras.initializers.GlorotUniform(seed=0))
        keras.Sequential([keras.Input([2]), last]).save("model.keras")

    return made_once("inputs", write)


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Makes a copy of a folder the current one."""
    return lambda folder: monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy", symlinks=True))


@pytest.fixture(scope="session")
def left_by_release(release, inputs, made_once):
    """The folder in which the release has run `user_script.py`."""

    def run():
        shutil.copytree(inputs, ".", symlinks=True, dirs_exist_ok=True)
        Path("printed.json").write_text(release.python(Path(__file__).with_name("user_script.py")))

    return made_once("left", run)


@pytest.fixture
def server():
    with contextlib.closing(FcpServer(digits_task())) as server:
        server.api_key = "my-key"
        yield server

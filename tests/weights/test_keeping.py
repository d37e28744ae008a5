"""Where a large plan is kept between its arrival and its runs."""

import os

import numpy as np
import pytest

import fl_client
from fl_client.checkin.cache import ResourceCache
from fl_client.common import mapping
from fl_client.common.spool import Spool
from fl_client.simulation import backends
from tests.support.embedding import SUM, plan_bytes


def test_a_damaged_plan_in_the_cache_is_not_used(tmp_path):
    (cache := ResourceCache(tmp_path, "server")).put("id", plan_bytes(), 100, "a" * 64)
    assert cache.get("id", 100).plan(fl_client.Limits()).sha256 == "a" * 64
    (path,) = tmp_path.iterdir()
    for position in (40, 1 << 20):
        with path.open("r+b") as file:
            file.seek(position)
            file.write(b"\xff")
        os.utime(path, (0, 1 << 32))  # its expiry
        assert cache.get("id", 100) is None
        cache.put("id", plan_bytes(), 100, "a" * 64)


@pytest.mark.parametrize("name", ["", "absent"])
def test_a_download_goes_to_a_file_where_it_can(tmp_path, name):
    with Spool(tmp_path / name) as spool:
        for start in range(0, len(plan_bytes()), 100_000):
            spool.write(plan_bytes()[start : start + 100_000])
        content = spool.content()
    assert content == plan_bytes()
    assert (mapping.file_of(content) is None) == (name == "absent")
    assert not list(tmp_path.glob("tmp*"))


def test_the_simulator_writes_the_plan_once_for_its_workers(folder, monkeypatch):
    written, write = [], backends._replace
    monkeypatch.setattr(backends, "_replace", lambda path, *a, **k: written.append(path.name) or write(path, *a, **k))
    result = fl_client.simulate(
        folder / "server_plan.pb",
        state={"total": np.int64(0)},
        examples=[folder / "examples.tfrecord"] * 2,
        split="files",
        clients_per_round=2,
        rounds=3,
        workers=2,
    )
    assert written == ["plan", "checkpoint", "checkpoint", "checkpoint"]
    assert result.state["total"] == 6 * SUM

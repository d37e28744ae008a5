"""Embedded weights reach a device once."""

import hashlib

import fl_client
from fl_client import Outcome
from fl_client.common import mapping
from fl_client.opstats.store import OpStatsStore
from tests.support.embedding import SUM, TABLE, plan_bytes, watch_tables, write_files
from tests.support.memory import peak_of


def test_after_its_first_round_a_device_downloads_only_the_checkpoint(serve, tmp_path, monkeypatch):
    folder, tables = write_files(tmp_path), watch_tables(monkeypatch)
    server = serve(server_plan=folder / "server_plan.pb", clients_per_round=1, rounds=3)
    (folder / "server_plan.pb").write_bytes(b"")  # the server no longer needs it
    policy = fl_client.UploadPolicy(allowed_plans=[hashlib.sha256(plan_bytes()).hexdigest()])
    with fl_client.CheckInClient(server.url, state_dir=tmp_path / "device", policy=policy) as client:

        def take_part():
            result = client.check_in("app/pop", examples=folder / "examples.tfrecord", if_early="go")
            assert result.outcome is Outcome.SUCCESS, result.message
            server.round(len(tables))

        take_part()
        _, peak = peak_of(lambda: (take_part(), take_part()))
    runs = OpStatsStore(tmp_path / "device").read().runs
    first, *later = (sum(each.bytes_downloaded for each in run.transfers) for run in runs)
    assert TABLE.nbytes < first < len(plan_bytes()) + 4000
    assert len(later) == 2
    assert max(later) < 4000
    assert peak < TABLE.nbytes / 4, "neither the device nor the server copies them"
    assert all(mapping.file_of(table) is not None and table.ctypes.data % 64 == 0 for table in tables)
    assert server.close().state["total"] == 3 * SUM

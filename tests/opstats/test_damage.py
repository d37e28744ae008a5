"""A damaged store is read rightly or refused, and the next run is recorded."""

import random
import sqlite3
import time
from contextlib import closing, suppress

import attrs
import pytest

from fl_client.opstats.records import CollectionStats, Event, EventKind, RunLabels, RunRecord, Transfer
from fl_client.opstats.store import OpStatsError, OpStatsStore
from tests.support.cli import in_process

VERSION_BITS = range(60 * 8, 64 * 8)
WRITE_VERSION_BIT = 18 * 8 + 1


def contribution(task):
    now = time.time()
    return RunRecord(
        labels=RunLabels(population="keyboards", task=task),
        events=(Event(EventKind.RESULT_UPLOAD_STARTED, now), Event(EventKind.RESULT_UPLOAD_FINISHED, now)),
        outcome="SUCCESS",
        error="an error",
        collections={"app:/train": CollectionStats(12, 3400, now)},
        transfers=(Transfer("eu", 900, 70, 0.25, "checkin"),),
        separation_index=7,
    )


@pytest.fixture
def store(tmp_path):
    store = OpStatsStore(tmp_path / "devices" / "damaged", is_durable=False)
    store.save(contribution("pruned"))
    attrs.evolve(store, size_limit=1).save(contribution("emoji"))
    store.save(contribution("next-word"))
    return store


def flipped(content, bit):
    damaged = bytearray(content)
    damaged[bit // 8] ^= 1 << bit % 8
    return damaged


def execute(store, sql):
    with closing(sqlite3.connect(store.path)) as database:
        database.executescript(sql)


def eligibility_inputs(history):
    contributions = history.last_contributions("keyboards")
    return contributions, history.complete_since, history.contributions_since


@pytest.mark.slow
def test_flipped_bits(store):
    content, before = store.path.read_bytes(), eligibility_inputs(store.read())
    in_use = [bit for bit in range(len(content) * 8) if content[bit // 8]]
    for bit in (*VERSION_BITS, WRITE_VERSION_BIT, *random.Random(0).sample(in_use, 200)):
        store.path.write_bytes(flipped(content, bit))
        with suppress(OpStatsError):
            assert eligibility_inputs(store.read()) == before, bit
        started = time.time()
        store.save(RunRecord(labels=RunLabels(task="later")))
        after = store.read()
        assert after.runs[-1].labels.task == "later", bit
        assert eligibility_inputs(after) == before or after.contributions_since >= started, bit


def test_a_contribution_that_changes_its_task_is_noticed(store):
    store.path.write_bytes(store.path.read_bytes().replace(b"emoji", b"emojh"))
    with pytest.raises(OpStatsError, match="checksum"):
        store.read()


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE events SET time = 1e300",
        "UPDATE events SET time = 'noon'",
        "UPDATE events SET kind = 99",
        "UPDATE runs SET error = x'00'",
        "UPDATE transfers SET bytes_uploaded = 9223372036854775807",
        "UPDATE collections SET run = run + 50",
        "DELETE FROM history",
        "ALTER TABLE runs RENAME COLUMN outcome TO outcomd",
        "PRAGMA user_version = 0",
    ],
)
def test_the_commands_name_a_corrupt_store(store, sql, tmp_path, capsys):
    OpStatsStore(tmp_path / "devices" / "sound").save(contribution("emoji"))
    execute(store, sql)
    message = f"{store.path} is corrupt"
    assert message in in_process(capsys, "opstats", "--state-dir", store.state_dir).err
    merged = in_process(capsys, "fleet", tmp_path / "devices", "--output", tmp_path / "fleet.db", "--json").json
    assert [message in warning for warning in merged["skipped"]] == [True]


def test_invalid_utf8_in_an_error_costs_no_history(store):
    store.path.write_bytes(store.path.read_bytes().replace(b"an error", b"an \xe5rror"))
    assert [run.error for run in store.read().runs] == ["an \ufffdrror"] * 2


@pytest.mark.parametrize(
    "sql",
    [
        "PRAGMA user_version = 2",
        "PRAGMA user_version = 3",  # one bit from 1
        "PRAGMA user_version = 3; DROP TABLE checksum; CREATE TABLE checksum (other)",
        "PRAGMA user_version = 3; PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = sql || ' NEW SYNTAX'",
    ],
)
def test_a_newer_release_is_not_taken_for_damage(store, sql):
    execute(store, sql)
    content = store.path.read_bytes()
    with pytest.raises(OpStatsError, match="Upgrade"):
        OpStatsStore(store.state_dir).save(contribution("emoji"))
    assert store.path.read_bytes() == content


def test_a_write_by_a_release_without_checksums_is_not_taken_for_damage(store):
    execute(store, "DELETE FROM contributions")
    store.save(contribution("later"))
    assert [run.labels.task for run in store.read().runs] == ["emoji", "next-word", "later"]

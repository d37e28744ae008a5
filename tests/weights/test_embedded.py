"""Weights that are part of the plan: aligned in it, and mapped from it."""

import gzip
import hashlib
import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from fl_client import InvalidArgumentError, Limits, Outcome, load_plan, run_plan
from fl_client.common import mapping
from fl_client.engines import graphs
from fl_client.plan import embedded
from fl_client.plan.embedded import serialize_plan
from fl_client.proto import plan_pb2
from fl_client.server.server_plan import load_server_plan
from tests.support import wire
from tests.support.cli import in_process
from tests.support.embedding import NAME, ROWS, SUM, TABLE, embed, plan_bytes, server_plan_bytes
from tests.support.memory import peak_of, resident_bytes
from tests.support.plans import Store, edited, numbers, succeeded, summing


def run(plan, **options):
    return run_plan(plan, **{"examples": numbers(*ROWS), **options})


@pytest.mark.parametrize("options", [{"engine": "lite"}, {"engine": "tensorflow"}, {"isolate": True}], ids=str)
def test_the_graph_gets_the_weights(folder, options):
    assert succeeded(run(folder / "plan.pb", **options)).update["sum"] == SUM


@pytest.mark.parametrize("name", ["plan.pb", "server_plan.pb"])
def test_they_are_an_aligned_read_only_view_of_the_file(folder, name):
    table = load_plan(folder / name).embedded[NAME]
    assert mapping.file_of(table) is not None
    assert table.ctypes.data % 64 == 0
    assert not table.flags.writeable
    assert resident_bytes(table) == 0
    np.testing.assert_array_equal(table, TABLE)


def test_bytes_are_viewed_and_a_bytearray_is_copied():
    assert np.shares_memory(load_plan(plan_bytes()).embedded[NAME], np.frombuffer(plan_bytes(), np.uint8))
    plan = load_plan(mutable := bytearray(plan_bytes()))
    mutable[:] = bytes(len(mutable))
    np.testing.assert_array_equal(plan.embedded[NAME], TABLE)


def test_a_later_run_neither_copies_nor_hashes_them_nor_reads_the_graph(folder, monkeypatch):
    succeeded(run(folder / "plan.pb"))
    monkeypatch.setattr(mapping, "sha256", None)
    misses = graphs.load.cache_info().misses
    _, peak = peak_of(lambda: succeeded(run(folder / "plan.pb")))
    assert peak < TABLE.nbytes / 8
    assert graphs.load.cache_info().misses == misses


def test_taking_rows_leaves_none_of_the_table_in_memory(folder):
    table, indices = load_plan(folder / "plan.pb").embedded[NAME], np.array([ROWS, ROWS[::-1]], np.int32)
    np.testing.assert_array_equal(mapping.take_rows(table, indices), TABLE[indices])
    assert resident_bytes(table) == 0


@pytest.mark.parametrize("indices", [np.int64(7), np.zeros((0, 3), np.int32), np.uint8([255, 1])], ids=str)
def test_taking_rows_is_take(folder, indices):
    table = load_plan(folder / "plan.pb").embedded[NAME]
    np.testing.assert_array_equal(mapping.take_rows(table, indices), TABLE.take(indices, 0), strict=True)


@given(st.lists(st.integers(1000, 20000), max_size=4), st.integers(0, 200))
def test_any_sizes_are_aligned_in_a_plain_protobuf(sizes, name_length):
    message = plan_pb2.ClientOnlyPlan.FromString(summing())
    arrays = {f"{'w' * name_length}{at}": np.full(size, at + 1, np.int8) for at, size in enumerate(sizes)}
    for name, array in arrays.items():
        embed(message.phase.tensorflow_spec, name, array)
    content = serialize_plan(message)
    start = np.frombuffer(content, np.uint8).ctypes.data
    offsets = {name: (x.ctypes.data - start) % 64 for name, x in load_plan(content).embedded.items()}
    assert offsets == {name: 0 for name, array in arrays.items() if array.size >= 4096}
    again = plan_pb2.ClientOnlyPlan.FromString(content)
    assert serialize_plan(again) == content
    again.DiscardUnknownFields()
    assert again == message


def test_tensorflow_reads_a_padded_tensor():
    proto = plan_pb2.ClientOnlyPlan.FromString(plan_bytes()).phase.tensorflow_spec.constant_inputs[NAME]
    np.testing.assert_array_equal(tf.io.parse_tensor(proto.SerializeToString(), tf.float32), TABLE)


def test_a_plan_without_weights_is_serialized_as_ever():
    message = plan_pb2.ClientOnlyPlan.FromString(summing())
    assert serialize_plan(message) == message.SerializeToString(deterministic=True)


@pytest.mark.parametrize("shift", range(4))
def test_an_unaligned_plan_runs(tmp_path, shift):
    (path := tmp_path / "plan.pb").write_bytes(wire.encode({99: bytes(shift)}) + plan_bytes())
    assert succeeded(run(path)).update["sum"] == SUM


def test_a_gzipped_or_pickled_plan_runs(folder):
    for plan in (gzip.compress(plan_bytes(), 0), pickle.loads(pickle.dumps(load_plan(folder / "server_plan.pb")))):
        assert succeeded(run(plan)).update["sum"] == SUM


def test_of_two_values_the_later_counts_as_in_protobuf():
    later = plan_pb2.ClientOnlyPlan()
    embed(later.phase.tensorflow_spec, NAME, TABLE + 1)
    np.testing.assert_array_equal(load_plan(plan_bytes() + later.SerializeToString()).embedded[NAME], TABLE + 1)


def test_content_of_the_wrong_size_is_refused():
    def shorten(plan):
        plan.phase.tensorflow_spec.constant_inputs[NAME].content = bytes(8000)

    with pytest.raises(InvalidArgumentError, match="constant input 'table:0' cannot be decoded"):
        load_plan(edited(plan_bytes(), shorten))


def test_the_limit_on_tensors_holds():
    with pytest.raises(InvalidArgumentError, match="tensor_bytes"):
        load_plan(plan_bytes(), limits=Limits(tensor_bytes=TABLE.nbytes - 1))


def test_all_forms_have_the_hash_of_the_file_that_devices_get(folder):
    forms = [folder / "plan.pb", folder / "server_plan.pb", load_server_plan(server_plan_bytes()).client_bytes]
    assert {load_plan(form).sha256 for form in forms} == {hashlib.sha256(plan_bytes()).hexdigest()}


def test_another_builders_full_plan_has_the_hash_of_its_plain_client_part():
    full, client = plan_pb2.Plan.FromString(server_plan_bytes()), plan_pb2.ClientOnlyPlan.FromString(plan_bytes())
    for message in (full, client):
        message.DiscardUnknownFields()
    expected = hashlib.sha256(client.SerializeToString(deterministic=True)).hexdigest()
    assert load_plan(full.SerializeToString()).sha256 == expected


def test_a_plan_past_protobufs_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "plan.pb").open("wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(InvalidArgumentError, match=r"larger than 2 GiB.*`frozen_dtype='int8'`"):
        load_plan(path, limits=Limits(plan_bytes=1 << 40))


def test_a_plan_past_protobufs_limit_is_not_written(monkeypatch):
    message = plan_pb2.ClientOnlyPlan.FromString(plan_bytes())
    monkeypatch.setattr(embedded, "MAX_MESSAGE_BYTES", TABLE.nbytes)
    with pytest.raises(InvalidArgumentError, match="the most that protobuf allows"):
        serialize_plan(message)


def test_replacing_the_file_during_a_run_changes_nothing(folder):
    def replace():
        (folder / "new").write_bytes(b"other")
        (folder / "new").replace(folder / "plan.pb")
        return numbers(3)[0]

    assert succeeded(run(folder / "plan.pb", examples=Store([replace]))).update["sum"] == TABLE[3].sum()


def overwriting(path, content):
    def overwrite():
        path.write_bytes(content)
        return numbers(5999)[0]

    return Store([overwrite])


@pytest.mark.parametrize(("size", "isolate"), [(8 << 20, False), (0, False), (0, True)])
def test_writing_to_the_file_during_a_run_is_no_success(folder, size, isolate):
    result = run(folder / "plan.pb", examples=overwriting(folder / "plan.pb", bytes(size)), isolate=isolate)
    assert result.outcome is Outcome.INVALID_ARGUMENT
    assert "plan.pb was overwritten while it was in use" in result.message


def test_a_loaded_plan_whose_file_was_truncated_is_refused(folder):
    plan = load_plan(folder / "plan.pb")
    (folder / "plan.pb").write_bytes(b"")
    assert "was overwritten" in run(plan).message


def test_a_large_plan_without_weights_no_longer_needs_its_file(tmp_path):
    (path := tmp_path / "plan.pb").write_bytes(summing() + wire.encode({99: bytes(2 << 20)}))
    plan = load_plan(path)
    path.write_bytes(b"")
    assert succeeded(run(plan)).update["sum"] == sum(ROWS)


def test_inspect_says_how_much_is_embedded(folder, capsys):
    assert "embedded     6.1 MB" in in_process(capsys, "inspect", folder / "plan.pb").out
    report = json.loads(in_process(capsys, "inspect", folder / "server_plan.pb", "--json").out)
    assert report["embedded_bytes"] == TABLE.nbytes
    assert report["embedded"] == [{"name": NAME, "dtype": "float32", "shape": [6000, 256]}]

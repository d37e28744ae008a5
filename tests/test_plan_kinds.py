"""Each kind of plan, its validation, and FCP's custom ops."""

import functools

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf

import fl_client
from fl_client import Outcome, checkpoints, run_plan
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan
from fl_client.authoring.custom_ops import custom_op, external_dataset
from fl_client.common.tensors import tensor_to_proto
from fl_client.proto import dictionary_pb2, plan_pb2
from plans import make_kinds
from plans.graph_parts import graph_spec, string_feed
from tests.support.paths import PLANS, files_of
from tests.support.plans import Feeds, Store, edited, numbers, plan_of, succeeded, summing, total


def run_sample(name, **arguments):
    return run_plan(**files_of(PLANS / name) | arguments)


def test_the_committed_samples_are_what_their_script_makes(tmp_path):
    make_kinds.main(tmp_path)
    for fresh in tmp_path.iterdir():
        results = [
            run_plan(
                **files_of(folder),
                output=tmp_path / "out" if local else None,
                inputs=folder / "input" if local else None,
            )
            for folder in (fresh, PLANS / fresh.name)
            for local in [fresh.name == "local-compute"]
        ]
        assert succeeded(results[0]).update_bytes == succeeded(results[1]).update_bytes
        assert results[0].eligibility == results[1].eligibility


def test_eligibility(engine, tmp_path):
    result = succeeded(run_sample("eligibility", engine=engine, output=tmp_path / "info.pb"))
    assert (result.eligibility.version, result.eligibility.task_weights) == (1, {"small-task": 1, "large-task": 0})
    assert plan_pb2.TaskEligibilityInfo.FromString((tmp_path / "info.pb").read_bytes()).task_weights[0].weight == 1


@pytest.mark.parametrize("verdict", [1.0, [b"", b""], b"\xff"])
def test_an_eligibility_plan_must_give_one_message(engine, verdict):
    with new_graph() as graph:
        token, output = string_feed("token"), tf.identity(verdict)
    phase = plan_pb2.ClientPhase(
        tensorflow_spec=graph_spec(token=token, feeds=[], fetches=[output]),
        federated_compute_eligibility={"task_eligibility_info_tensor_name": output.name},
    )
    result = run_plan(client_plan(graph, phase).SerializeToString(), engine=engine)
    assert (result.outcome, "TaskEligibilityInfo" in result.message) == (Outcome.INVALID_ARGUMENT, True)


def test_local_compute_adds_to_its_output_directory_only_on_success(engine, tmp_path):
    (tmp_path / "kept").write_text("mine")
    arguments = {"inputs": PLANS / "local-compute" / "input", "output": tmp_path, "engine": engine}
    assert run_sample("local-compute", **arguments, examples=[b"\xff"]).outcome is Outcome.TENSORFLOW_ERROR
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
    succeeded(run_sample("local-compute", **arguments))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "mine", "count.txt": "3"}


@functools.cache
def tidying_plan():
    """Joins two resources, and deletes some of what it wrote."""
    with new_graph() as graph:
        first, second, out = map(string_feed, ["first", "second", "out"])
        steps = [
            lambda: tf.io.write_file(out + "/deep/joined", tf.io.read_file(first) + tf.io.read_file(second)),
            lambda: tf.io.write_file(out + "/file", "x"),
            lambda: tf.io.write_file(out + "/tree/file", "x"),
            lambda: custom_op("DeleteFile", [out + "/file"]),
            lambda: custom_op("DeleteFile", [out + "/absent"]),
            lambda: custom_op("DeleteDir", [out + "/deep", False]),
            lambda: custom_op("DeleteDir", [out + "/tree", True]),
        ]
        previous = []
        for step in steps:
            with tf.control_dependencies(previous):
                previous = [step()]
    resources = {"input_resource_tensor_name_map": {"a": first.name, "b": second.name}}
    router = {"multiple_input_resources": resources, "output_dir_tensor_name": out.name}
    phase = plan_pb2.ClientPhase(
        tensorflow_spec=graph_spec(feeds=[first, second, out], targets=previous), local_compute=router
    )
    return client_plan(graph, phase).SerializeToString()


def test_local_resources_and_deletion(engine, tmp_path):
    inputs = {name: tmp_path / name for name in "ab"}
    for name, path in inputs.items():
        path.write_text(name)
    succeeded(run_plan(tidying_plan(), inputs=inputs, output=tmp_path / "out", engine=engine))
    assert [path.name for path in sorted((tmp_path / "out").rglob("*"))] == ["deep", "joined"]
    assert (tmp_path / "out/deep/joined").read_text() == "ab"


@pytest.mark.parametrize(
    "inputs", [None, PLANS, {"a": PLANS}, {"a": PLANS, "b": PLANS, "c": PLANS}, {"a": PLANS, "b": "nowhere"}]
)
def test_local_inputs_must_be_those_of_the_router(inputs, tmp_path):
    assert run_plan(tidying_plan(), inputs=inputs, output=tmp_path).outcome is Outcome.INVALID_ARGUMENT


def test_a_plan_cannot_delete_outside_its_run(engine, tmp_path):
    (victim := tmp_path / "victim").write_text("mine")

    def delete(feeds):
        with tf.control_dependencies([custom_op("DeleteFile", [feeds.output_path + "/.." * 20 + str(victim)])]):
            return {"done": tf.identity(1)}

    assert "outside those of its run" in run_plan(plan_of(delete)(), engine=engine).message
    assert victim.exists()


def test_secure_outputs_stay_out_of_the_update(engine):
    result = succeeded(run_sample("secure-aggregation", engine=engine))
    histogram = result.secure_tensors["histogram:0"]
    assert (histogram.values.tolist(), histogram.shape, histogram.bit_width) == ([1, 3, 2, 1], (4,), 31)
    assert result.update == {"words": 7}


def secure_plan(dtypes):
    with new_graph() as graph:
        feeds = Feeds()
        outputs = [tf.cast(tf.fill([2, 3], total(feeds.numbers())), dtype, name=dtype) for dtype in dtypes]
    return client_plan(graph, feeds.phase([], outputs)).SerializeToString()


def test_secure_bit_widths(engine):
    widths = {"int8": 7, "uint8": 8, "int16": 15, "uint16": 16, "int32": 31, "int64": 62}
    tensors = succeeded(run_plan(secure_plan(widths), examples=numbers(5), engine=engine)).secure_tensors.values()
    assert {tensor.values.dtype.name: tensor.bit_width for tensor in tensors} == widths
    assert all((tensor.values.tolist(), tensor.shape) == ([5] * 6, (2, 3)) for tensor in tensors)
    assert run_plan(secure_plan(["float32"]), examples=[], engine=engine).outcome is Outcome.TENSORFLOW_ERROR


def test_constant_inputs(engine):
    assert succeeded(run_sample("constant-inputs", engine=engine)).update == {"matches": 2}


def test_a_numeric_constant_input(engine):
    with new_graph() as graph:
        feeds, factor = Feeds(), tf.compat.v1.placeholder(tf.int32, [2], "factor")
        phase = feeds.phase([], [factor * 2])
    phase.tensorflow_spec.constant_inputs[factor.name].CopyFrom(tensor_to_proto(np.array([3, 4], np.int32)))
    (doubled,) = succeeded(
        run_plan(client_plan(graph, phase).SerializeToString(), engine=engine)
    ).secure_tensors.values()
    assert doubled.values.tolist() == [6, 8]


def test_appended_slices_are_uploaded_unmerged(engine):
    result = succeeded(run_sample("appended-slices", engine=engine))
    assert checkpoints.detect_format(result.update_bytes) == "appended_slices"
    assert result.update == {"tea": 3, "coffee": 2, "water": 1}


def merging_plan(names):
    with new_graph() as graph:
        feeds, previous = Feeds(), []
        for number, name in enumerate(names):
            with tf.control_dependencies(previous):
                previous = [custom_op("AppendSlices", [feeds.output_path, [name], [""], [number, 1]], T=[tf.int32])]
        with tf.control_dependencies(previous):
            merge = custom_op("MergeAppendedSlices", [feeds.output_path])
    return client_plan(graph, feeds.phase([merge])).SerializeToString()


def test_merged_slices_are_readable_by_tensorflow(engine, tmp_path):
    succeeded(run_plan(merging_plan("ba"), output=tmp_path / "merged", engine=engine))
    reader = tf.train.load_checkpoint(str(tmp_path / "merged"))
    assert [reader.get_tensor(name).tolist() for name in "ab"] == [[1, 1], [0, 1]]


@pytest.mark.parametrize(("names", "problem"), [("aa", "'a' was appended twice"), ("", "no such file")])
def test_what_cannot_be_merged(engine, names, problem):
    assert problem in run_plan(merging_plan(names), engine=engine).message


@plan_of
def pure_custom_ops(feeds):
    description = dictionary_pb2.Dictionary(
        special_ids={"unknown": 1, "sequence_end": 2}, vocabulary={"index": {"tokens": [b"a", b"\xff"]}}
    )
    dictionary = {"dictionary_description_proto": description.SerializeToString()}

    def in_a_function(n):
        values = tf.fill([2], n, name="values")
        return {
            "size": custom_op("DictionarySize", [], tf.int64, **dictionary),
            "ids": custom_op("DictionaryLookup", [[[b"\xff"], [b"?"]]], tf.int64, **dictionary),
            "tokens": custom_op("DictionaryReverseLookup", [np.array([3, 2, 5, -1])], tf.string, **dictionary),
            "checksum": tf.cast(custom_op("CRC32", [values], tf.uint32, T=tf.int64), tf.int64),
        }

    results = feeds.numbers().map(in_a_function).get_single_element()
    return {**results, "name": custom_op("TensorName", [feeds.token], tf.string, InputType=tf.string)}


def test_dictionaries_checksums_and_names(engine):
    update = succeeded(run_plan(pure_custom_ops(), examples=numbers(7), engine=engine)).update
    assert {name: tensor.tolist() for name, tensor in update.items()} == {
        "size": 5,
        "ids": [[4], [1]],
        "tokens": [b"a", b"", b"", b""],
        "checksum": google_crc32c.value(np.array([7, 7], "<i8").tobytes()),
        "name": b"data_token",
    }


@plan_of
def computed_selector(feeds):
    selector = custom_op("MakeSlicesSelectorExampleSelector", ["served", [0, 3]], tf.string)
    fused = custom_op("ExampleSelectorFuser", [selector, "type.example/Token", b"a\0b\0"], tf.string)
    return {"count": external_dataset(feeds.token, fused).reduce(0, lambda count, _: count + 1)}


def test_computed_selectors_keep_their_nul_bytes(engine):
    store = Store([b"slice"], uri="internal:/federated_select")
    assert succeeded(run_plan(computed_selector(), examples={store.uri: store}, engine=engine)).update == {"count": 1}
    (selector,) = store.selectors
    assert plan_pb2.SlicesSelector.FromString(selector.criteria.value) == plan_pb2.SlicesSelector(
        served_at_id="served", keys=[0, 3]
    )
    assert selector.criteria.type_url.endswith("/google.internal.federated.plan.SlicesSelector")
    assert (selector.resumption_token.type_url, selector.resumption_token.value) == ("type.example/Token", b"a\0b\0")


def test_structured_query():
    result = succeeded(run_sample("example-query"))
    assert (checkpoints.detect_format(result.update_bytes), result.example_count) == ("tf_v1", 4)
    assert dict(zip(result.update["word"], result.update["uses"], strict=True)) == {
        b"cocoa": 1,
        b"coffee": 2,
        b"tea": 3,
        b"water": 1,
    }


def answer(rows=3, **fields):
    vectors = {name: plan_pb2.ExampleQueryResult.Values(**values) for name, values in fields.items()}
    return plan_pb2.ExampleQueryResult(
        vector_data={"vectors": vectors}, stats={"output_rows_count": rows}
    ).SerializeToString()


@pytest.mark.parametrize("protocol", ["tf_v1_checkpoint_aggregation", "federated_compute_checkpoint_aggregation"])
@pytest.mark.parametrize(
    ("data_type", "field", "values", "dtype"),
    [
        ("INT32", "int32_values", [-1, 2], np.int32),
        ("INT64", "int64_values", [2**40], np.int64),
        ("FLOAT", "float_values", [0.5], np.float32),
        ("DOUBLE", "double_values", [], np.float64),
        ("BYTES", "bytes_values", [b"\xff\0", b""], object),
        ("STRING", "bytes_values", [b"text"], object),
    ],
)
def test_vectors_of_each_type(protocol, data_type, field, values, dtype):
    vector = plan_pb2.ExampleQuerySpec.OutputVectorSpec(vector_name="v", data_type=data_type)
    query = {"output_vector_specs": {"out": vector}}
    store = Store([answer(v={field: {"value": values}}), AssertionError("only the first is read")])
    result = succeeded(run_plan(make_kinds.query_plan(query, ["out"], protocol).SerializeToString(), examples=store))
    assert (result.update["out"].tolist(), result.update["out"].dtype, store.closes) == (values, dtype, 1)
    assert result.update_bytes.startswith(b"FCv1") == protocol.startswith("federated")


@pytest.mark.parametrize(
    ("examples", "outcome", "problem"),
    [
        ([answer(rows=2)], Outcome.INSUFFICIENT_DATA, "has 2 rows, but the plan needs at least 3"),
        ([], Outcome.EXAMPLE_ITERATOR_ERROR, "ExampleQueryResult"),
        ([b"\xff"], Outcome.EXAMPLE_ITERATOR_ERROR, "ExampleQueryResult"),
        ([answer(word={"string_values": {}})], Outcome.EXAMPLE_ITERATOR_ERROR, "no vector 'uses'"),
        (
            [answer(word={"string_values": {}}, uses={"float_values": {}})],
            Outcome.EXAMPLE_ITERATOR_ERROR,
            "float_values",
        ),
    ],
)
def test_a_query_that_fails(examples, outcome, problem):
    result = run_sample("example-query", examples=examples)
    assert (result.outcome, problem in result.message) == (outcome, True)


def test_direct_query():
    assert succeeded(run_sample("direct-query", examples=[b"a\0", b""])).update["examples"].tolist() == [b"a\0", b""]
    assert run_sample("direct-query", examples=[]).outcome is Outcome.INSUFFICIENT_DATA


def spec(plan):
    return plan.phase.tensorflow_spec


def first_query(plan):
    return plan.phase.example_query_spec.example_queries[0]


def aggregations(plan):
    return plan.phase.federated_example_query.aggregations


@pytest.mark.parametrize(
    ("sample", "change", "problem"),
    [
        ("digits", lambda p: p.phase.ClearField("federated_compute"), "no IO router"),
        ("digits", lambda p: p.phase.ClearField("tensorflow_spec"), "no spec"),
        ("digits", lambda p: p.phase.federated_example_query.SetInParent(), "does not go with"),
        ("digits", lambda p: spec(p).input_tensor_specs.pop(), "input_tensor_specs"),
        ("digits", lambda p: spec(p).input_tensor_specs.add(name="data_token:0"), "input_tensor_specs"),
        ("digits", lambda p: spec(p).output_tensor_specs.add(name="plain:0"), "not mapped to secure aggregation"),
        ("digits", lambda p: setattr(spec(p), "dataset_token_tensor_name", "input_filepath:0"), "fed twice"),
        ("digits", lambda p: spec(p).constant_inputs["c"].SetInParent(), "'c' cannot be decoded"),
        ("digits", lambda p: (p.ClearField("graph"), p.ClearField("tflite_graph")), "neither"),
        ("eligibility", lambda p: spec(p).output_tensor_specs.pop(), "output_tensor_specs"),
        ("local-compute", lambda p: spec(p).output_tensor_specs.add(name="x"), "output_tensor_specs"),
        ("example-query", lambda p: aggregations(p).pop("uses"), "'uses' has no aggregation"),
        ("example-query", lambda p: aggregations(p)["uses"].secure_aggregation.SetInParent(), "must all use"),
        ("example-query", lambda p: setattr(first_query(p), "direct_output_tensor_name", "word"), "either"),
        (
            "direct-query",
            lambda p: aggregations(p)["examples"].tf_v1_checkpoint_aggregation.SetInParent(),
            "needs FCv1",
        ),
    ],
)
def test_an_inconsistent_plan_is_refused_before_anything_runs(engine, sample, change, problem):
    plan, store = edited(sample, change), Store([])
    result = run_plan(plan, examples=store, engine=engine)
    assert (result.outcome, problem in result.message, store.selectors) == (Outcome.INVALID_ARGUMENT, True, [])
    with pytest.raises(fl_client.InvalidArgumentError):
        fl_client.load_plan(plan)


FIELD_15 = b"\x78\1"


@pytest.mark.parametrize(
    ("sample", "part", "wire", "named"),
    [
        ("example-query", lambda p: p.phase.example_query_spec, b"\x12\0", "privacy_id_config"),
        ("digits", lambda p: p.client_persisted_data, b"\x0a\0", "min_sep_policy_current_index"),
        ("digits", lambda p: p.phase, FIELD_15, "field 15 of ClientPhase"),
        ("digits", lambda p: p.phase.federated_compute, FIELD_15, "field 15 of FederatedComputeIORouter"),
        ("direct-query", first_query, FIELD_15, "field 15 of ExampleQuery"),
        (
            "example-query",
            lambda p: first_query(p).output_vector_specs["uses"],
            FIELD_15,
            "field 15 of OutputVectorSpec",
        ),
        ("example-query", lambda p: aggregations(p)["uses"].tf_v1_checkpoint_aggregation, FIELD_15, "field 15 of"),
    ],
)
def test_a_field_that_may_restrict_what_is_sent_is_refused_by_name(sample, part, wire, named):
    with pytest.raises(fl_client.InvalidArgumentError, match=named):
        fl_client.load_plan(edited(sample, lambda plan: part(plan).MergeFromString(wire)))


@pytest.mark.parametrize(
    "wire", [b"\x12\5Train", b"\x18\5", b"\x22\2" + FIELD_15], ids=["name", "minimum", "graph's spec"]
)
def test_a_field_that_asks_nothing_of_the_device_is_accepted(wire):
    plan = edited("digits", lambda plan: plan.phase.MergeFromString(wire))
    assert fl_client.load_plan(plan).kind == "federated"


def test_a_spec_that_the_graph_does_not_match_is_a_computation_error(engine):
    plan = edited(summing(), lambda p: setattr(spec(p), "dataset_token_tensor_name", "elsewhere:0"))
    assert run_plan(plan, examples=[], engine=engine).outcome is Outcome.TENSORFLOW_ERROR

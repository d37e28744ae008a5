"""A plan reaches only the files and collections of its run, on every engine and fallback."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from fl_client import InvalidArgumentError, Outcome, run_plan, write_checkpoint
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan, flex_options, pack
from fl_client.authoring.custom_ops import custom_op
from fl_client.common.extras import tensorflow_op_definition
from fl_client.common.publishing import publish_files
from fl_client.engines.tensorflow.confinement import session_settings
from fl_client.engines.tensorflow.custom_ops import CUSTOM_OPS
from fl_client.proto import plan_pb2
from fl_client.runtime.allowed_ops import is_allowed
from fl_client.stores.tables.examples import example
from plans import graph_parts
from tests.support.plans import URI, Store, edited, numbers, plan_of, succeeded, summing, total

ACTIONS = {
    "read": lambda path: tf.io.read_file(path),
    "restore": lambda path: tf.raw_ops.RestoreV2(
        prefix=path, tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.int64]
    )[0],
    "restore v1": lambda path: tf.raw_ops.Restore(file_pattern=path, tensor_name="a", dt=tf.int64),
    "write": lambda path: tf.io.write_file(path, "changed"),
    "save": lambda path: graph_parts.save(path, {"a": tf.constant(0)}, "save"),
    "append": lambda path: custom_op("AppendSlices", [path, ["a"], [""], 0], T=[tf.int32]),
    "merge": lambda path: custom_op("MergeAppendedSlices", [path]),
    "delete": lambda path: custom_op("DeleteFile", [path]),
    "delete folder": lambda path: custom_op("DeleteDir", [path, True]),
}
READS = ("read", "restore", "restore v1")


@functools.cache
def acting(action):
    """A local-compute plan that computes a path, inside a function, from its folders and its one example."""
    with new_graph() as graph:
        token, source, target = map(graph_parts.string_feed, ("data_token", "input_dir", "output_dir"))

        def act(_, serialized):
            path = tf.io.parse_single_example(serialized, {"path": tf.io.FixedLenFeature([], tf.string)})["path"]
            root = tf.where(tf.strings.regex_full_match(path, "IN.*"), source, "")
            root = tf.where(tf.strings.regex_full_match(path, "OUT.*"), target, root)
            result = ACTIONS[action](root + tf.strings.regex_replace(path, "^(IN|OUT)", ""))
            if action in READS:
                return tf.as_string(tf.reshape(result, [])) if result.dtype != tf.string else result
            with tf.control_dependencies([result]):
                return tf.identity(path)

        done = tf.io.write_file(target + "/result", graph_parts.examples_of(token, URI).reduce("", act))
    router = plan_pb2.LocalComputeIORouter(input_dir_tensor_name=source.name, output_dir_tensor_name=target.name)
    spec = graph_parts.graph_spec(token=token, feeds=[source, target], targets=[done])
    return client_plan(graph, plan_pb2.ClientPhase(tensorflow_spec=spec, local_compute=router)).SerializeToString()


@pytest.fixture
def home(tmp_path):
    for folder in ("in [1] мой", "in [1] мой-too", "private"):
        (tmp_path / folder).mkdir()
        write_checkpoint(tmp_path / folder / "file", {"a": 1})
    (tmp_path / "in [1] мой" / "link").symlink_to(tmp_path / "private" / "file")
    (tmp_path / "in [1] мой" / "door").symlink_to(tmp_path / "private")
    return tmp_path


def act_on(path, action, home, engine):
    examples = [example(path=path.replace("HOME", str(home)))]
    return run_plan(acting(action), examples=examples, inputs=home / "in [1] мой", output=home / "out", engine=engine)


@pytest.mark.parametrize("action", ACTIONS)
def test_no_path_leads_out(action, home, engine):
    before = {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}
    outside = ["HOME/private/file", "HOME/priv*/fil?", "IN/../private/file", "IN/link", "IN/door/file", "IN-too/file"]
    outside += ["OUT/" + "../" * 12 + "HOME/private/file", "OUT/../..", "file://HOME/private/file", "ram://file"]
    for path in outside + ([] if action in READS else ["IN/file", "IN"]):
        result = act_on(path, action, home, engine)
        assert result.outcome is Outcome.TENSORFLOW_ERROR, path
        assert "outside those of its run" in result.message or (action, path[:2]) == ("merge", "IN"), result.message
    assert {path: path.is_file() and path.read_bytes() for path in home.rglob("*")} == before


@pytest.mark.parametrize("action", sorted(set(ACTIONS) - {"merge"}))
def test_its_own_files_are_within_reach_whatever_their_names(action, home, engine):
    succeeded(act_on("IN/file" if action in READS else "OUT/a [b]* ü", action, home, engine))
    assert (home / "out" / "a [b]* ü").exists() == (action in ("write", "save", "append"))


FORBIDDEN = """PyFunc PyFuncStateless EagerPyFunc TFRecordDataset TextLineDataset CSVDataset SqlDataset MatchingFiles
    ImmutableConst SaveV2 MergeV2Checkpoints InitializeTableFromTextFileV2 LoadAndRemapMatrix GenerateVocabRemapping
    FixedUnigramCandidateSampler DecodeProtoV2 DebugIdentity DataServiceDatasetV4 RegisterDataset SnapshotDatasetV2
    SaveDataset DatasetFromGraph GeneratorDataset RemoteCall Send _Send Abort CreateSummaryFileWriter SymbolicGradient
    FileSystemSetConfiguration WholeFileReaderV2 SomeFutureOp"""


@pytest.mark.parametrize("op", FORBIDDEN.split())
def test_an_op_that_reaches_out_is_refused_before_the_run_even_inside_a_function(op, engine):
    def rename(plan):
        graph_def = tf.compat.v1.GraphDef.FromString(plan.graph)
        next(n for f in graph_def.library.function for n in f.node_def if n.op == "ParseExampleV2").op = op
        model = schema.ModelT.InitFromPackedBuf(bytearray(plan.tflite_graph), 0)
        (index,) = (at for at, code in enumerate(model.operatorCodes) if code.customCode == b"FlexParseExampleV2")
        model.operatorCodes[index].customCode = f"Flex{op}".encode()
        for operator in (
            each for subgraph in model.subgraphs for each in subgraph.operators if each.opcodeIndex == index
        ):
            operator.customOptions = flex_options(tf.compat.v1.NodeDef(op=op))
        plan.graph, plan.tflite_graph = graph_def.SerializeToString(), pack(model)

    result = run_plan(edited(summing(), rename), examples=(store := Store(numbers(1))), engine=engine)
    assert (result.outcome, store.selectors) == (Outcome.TENSORFLOW_ERROR, [])
    assert f"allow-list: {op}." in result.message


@pytest.mark.parametrize("trick", ["as a function", "behind a function's name"])
def test_an_op_cannot_pass_for_a_function(trick):
    def disguise(plan):
        graph_def = tf.compat.v1.GraphDef.FromString(plan.graph)
        if trick == "as a function":
            next(node for node in graph_def.node if node.op == "MapDataset").attr["_f"].func.name = "MatchingFiles"
        else:
            graph_def.library.function.add().signature.name = graph_def.node.add(name="n", op="MatchingFiles").op
        plan.graph = graph_def.SerializeToString()

    result = run_plan(edited(summing(), disguise), examples=[], engine="tensorflow")
    assert (result.outcome, "MatchingFiles" in result.message) == (Outcome.TENSORFLOW_ERROR, True)


@pytest.mark.needs("tensorflow")
def test_no_allowed_op_takes_a_path_unless_it_runs_as_ours():
    words = ("file", "path", "dir", "url", "address", "prefix", "source", "token", "stream", "target")
    suspects = {
        op
        for op in filter(is_allowed, dir(tf.raw_ops))
        if (definition := tensorflow_op_definition(op))
        for field in (*definition.input_arg, *definition.attr)
        if field.type in (tf.string.as_datatype_enum, "string") and any(word in field.name for word in words)
    }
    disarmed, gradient_keys = (
        {"CacheDataset", "CacheDatasetV2", "PrintV2"},
        {op for op in suspects if "TensorArrayGrad" in op},
    )
    assert suspects - CUSTOM_OPS - gradient_keys == disarmed


def test_caches_and_prints_go_nowhere(tmp_path, engine, capfd):
    def chatty(n):
        printed = tf.raw_ops.PrintV2(input=tf.as_string(n), output_stream=f"file://{tmp_path}/log")
        with tf.control_dependencies([printed]):
            return tf.raw_ops.Print(input=n, data=[n])

    plan = plan_of(lambda feeds: {"sum": total(feeds.numbers().map(chatty).cache(f"{tmp_path}/cache").repeat(2))})()
    assert succeeded(run_plan(plan, examples=numbers(987654), engine=engine)).update == {"sum": 2 * 987654}
    assert (list(tmp_path.iterdir()), "987654" in "".join(capfd.readouterr())) == ([], False)


def test_a_plan_chooses_no_cluster_and_no_logging():
    wishes = tf.compat.v1.ConfigProto(log_device_placement=True, cluster_def={"job": [{"name": "elsewhere"}]})
    wishes.graph_options.place_pruned_graph = True
    assert session_settings(tf, wishes.SerializeToString()) == tf.compat.v1.ConfigProto(
        graph_options=wishes.graph_options
    )


@pytest.mark.parametrize("isolate", [False, True])
def test_only_the_collections_that_the_host_gave(engine, isolate):
    other = Store(numbers(1))
    result = run_plan(summing(), examples={"app:/other": other, URI + "/": other}, engine=engine, isolate=isolate)
    assert (result.outcome, other.selectors) == (Outcome.EXAMPLE_ITERATOR_ERROR, [])


def test_the_hosts_checkpoint_is_never_written_to(engine):
    plan = plan_of(lambda feeds: {"a": feeds.restore(a=np.zeros(4096, np.float32))["a"] + 1})()
    checkpoint = {"a": np.zeros(4096, np.float32)}
    assert succeeded(run_plan(plan, checkpoint=checkpoint, engine=engine)).update["a"].all()
    assert not checkpoint["a"].any()


def test_no_output_goes_through_a_link(tmp_path):
    for name in ("output", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "output/door").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InvalidArgumentError, match="symbolic link"):
        publish_files(tmp_path / "output", [("first", b""), ("door/file", b"")])
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["door", "elsewhere", "output"]

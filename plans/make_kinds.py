"""Makes one small plan of each kind that `build-plan` does not cover. They all read a list of words."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

import fl_client
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan
from fl_client.authoring.custom_ops import custom_op
from fl_client.common.publishing import publish_files
from fl_client.common.tensors import string_scalar, tensor_to_proto
from fl_client.proto import dictionary_pb2, plan_pb2
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example
from plans import graph_parts
from plans.graph_parts import FederatedFeeds, graph_spec, string_feed

COLLECTION = "app:/words"
WORDS = ["tea", "coffee", "tea", "water", "cocoa", "tea", "coffee"]
VOCABULARY = [b"tea", b"coffee", b"water"]


@attrs.frozen
class Sample:
    plan: plan_pb2.ClientOnlyPlan
    examples: Sequence[bytes] = tuple(example(word=word) for word in WORDS)
    checkpoint: dict[str, Any] | None = None
    other_files: dict[str, bytes] = attrs.Factory(dict)


def words(token: Any) -> Any:
    features = {"word": tf.io.FixedLenFeature([], tf.string)}
    return (
        graph_parts.examples_of(token, COLLECTION)
        .batch(4)
        .map(lambda batch: tf.io.parse_example(batch, features)["word"])
    )


def count(batches: Any, matches: Callable[[Any], Any] = lambda batch: batch != b"") -> Any:
    return batches.reduce(0, lambda total, batch: total + tf.reduce_sum(tf.cast(matches(batch), tf.int32)))


def eligibility() -> Sample:
    """Eligible for a task if there are as many words as the checkpoint asks for it."""
    checkpoint = {"minimum_words": np.array([5, 100], np.int32)}
    token, path = string_feed("data_token"), string_feed("input_filepath")
    weights = tf.cast(count(words(token)) >= graph_parts.restore(path, checkpoint)["minimum_words"], tf.float32)
    info = custom_op("CreateTaskEligibilityInfo", [np.int64(1), ["small-task", "large-task"], weights], tf.string)
    router = plan_pb2.FederatedComputeEligibilityIORouter(
        input_filepath_tensor_name=path.name, task_eligibility_info_tensor_name=info.name
    )
    spec = graph_spec(token=token, feeds=[path], fetches=[info])
    return Sample(
        client_plan(token.graph, plan_pb2.ClientPhase(tensorflow_spec=spec, federated_compute_eligibility=router)),
        checkpoint=checkpoint,
    )


def local_compute() -> Sample:
    """Counts the word in input/word.txt, and writes the count to count.txt."""
    token, source, target = string_feed("data_token"), string_feed("input_dir"), string_feed("output_dir")
    wanted = tf.strings.strip(tf.io.read_file(source + "/word.txt"))
    write = tf.io.write_file(target + "/count.txt", tf.as_string(count(words(token), lambda batch: batch == wanted)))
    router = plan_pb2.LocalComputeIORouter(input_dir_tensor_name=source.name, output_dir_tensor_name=target.name)
    spec = graph_spec(token=token, feeds=[source, target], targets=[write])
    plan = client_plan(token.graph, plan_pb2.ClientPhase(tensorflow_spec=spec, local_compute=router))
    return Sample(plan, other_files={"input/word.txt": b"tea\n"})


def secure_aggregation() -> Sample:
    """A histogram over a dictionary, for secure aggregation; id 0 stands for any other word."""
    feeds = FederatedFeeds()
    dictionary = dictionary_pb2.Dictionary(special_ids={"unknown": 0}, vocabulary={"index": {"tokens": VOCABULARY}})
    size = len(VOCABULARY) + 1

    def add(histogram: Any, batch: Any) -> Any:
        ids = custom_op(
            "DictionaryLookup", [batch], tf.int64, dictionary_description_proto=dictionary.SerializeToString()
        )
        return histogram + tf.reduce_sum(tf.one_hot(tf.reshape(ids, [-1]), size, dtype=tf.int32), 0)

    histogram = tf.identity(words(feeds.token).reduce(tf.zeros(size, tf.int32), add), "histogram")
    save = graph_parts.save(feeds.output_path, {"words": tf.reduce_sum(histogram)}, "save_update")
    return Sample(client_plan(histogram.graph, feeds.phase([save], secure_outputs=[histogram])))


def constant_inputs() -> Sample:
    """Counts the word that the spec holds, so that one graph can serve many tasks."""
    feeds, wanted = FederatedFeeds(), string_feed("wanted_word")
    matches = count(words(feeds.token), lambda batch: batch == wanted)
    phase = feeds.phase([graph_parts.save(feeds.output_path, {"matches": matches}, "save_update")])
    phase.tensorflow_spec.constant_inputs[wanted.name].CopyFrom(tensor_to_proto(string_scalar(b"coffee")))
    return Sample(client_plan(wanted.graph, phase))


def appended_slices() -> Sample:
    """Appends each tensor to the update as soon as it is known, and leaves the merging to the server."""
    feeds = FederatedFeeds()
    previous: list[Any] = []
    for word in VOCABULARY:
        total = count(words(feeds.token), lambda batch, word=word: batch == word)  # type: ignore[misc]
        with tf.control_dependencies(previous):
            previous = [custom_op("AppendSlices", [feeds.output_path, [word], [""], total], T=[total.dtype])]
    return Sample(client_plan(feeds.token.graph, feeds.phase(previous)))


def query_plan(query: dict[str, Any], outputs: Sequence[str], protocol: str) -> plan_pb2.ClientOnlyPlan:
    spec = plan_pb2.ExampleQuerySpec(example_queries=[{"example_selector": {"collection_uri": COLLECTION}, **query}])
    router = plan_pb2.FederatedExampleQueryIORouter()
    for name in outputs:
        getattr(router.aggregations[name], protocol).SetInParent()
    return plan_pb2.ClientOnlyPlan(phase={"example_query_spec": spec, "federated_example_query": router})


def example_query() -> Sample:
    """Two vectors of a query's result, as a TF v1 checkpoint; it needs at least three rows."""
    vectors = {
        "word": {"vector_name": "word", "data_type": "STRING"},
        "uses": {"vector_name": "uses", "data_type": "INT64"},
    }
    distinct = sorted(set(WORDS))
    values = {
        "word": {"string_values": {"value": [word.encode() for word in distinct]}},
        "uses": {"int64_values": {"value": list(map(WORDS.count, distinct))}},
    }
    result = plan_pb2.ExampleQueryResult(vector_data={"vectors": values}, stats={"output_rows_count": len(distinct)})
    plan = query_plan(
        {"output_vector_specs": vectors, "min_output_row_count": 3}, list(vectors), "tf_v1_checkpoint_aggregation"
    )
    return Sample(plan, [result.SerializeToString(deterministic=True)])


def direct_query() -> Sample:
    """Every example as it is, in one string tensor of an FCv1 checkpoint."""
    query = {"direct_output_tensor_name": "examples", "min_output_row_count": 1}
    return Sample(query_plan(query, ["examples"], "federated_compute_checkpoint_aggregation"))


def main(root: Path = Path(__file__).parent) -> None:
    for make in (
        eligibility,
        local_compute,
        secure_aggregation,
        constant_inputs,
        appended_slices,
        example_query,
        direct_query,
    ):
        with new_graph():
            sample = make()
        folder = root / make.__name__.replace("_", "-")
        publish_files(
            folder, {"plan.pb": sample.plan.SerializeToString(deterministic=True), **sample.other_files}.items()
        )
        write_records(folder / "examples.tfrecord", sample.examples)
        if sample.checkpoint:
            fl_client.write_checkpoint(folder / "checkpoint.ckp", sample.checkpoint)


if __name__ == "__main__":
    main()

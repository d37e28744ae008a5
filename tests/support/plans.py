"""Plans built for one test each, with a TFLite graph and a GraphDef."""

import functools

import numpy as np
import tensorflow as tf

import fl_client
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan
from fl_client.proto import plan_pb2
from fl_client.stores.tables.examples import example
from plans import graph_parts
from tests.support.paths import PLANS

URI = "app:/numbers"


class Feeds(graph_parts.FederatedFeeds):
    def examples(self, uri=URI):
        return graph_parts.examples_of(self.token, uri)

    def numbers(self, uri=URI):
        return self.examples(uri).map(
            lambda x: tf.io.parse_single_example(x, {"n": tf.io.FixedLenFeature([], tf.int64)})["n"]
        )

    def restore(self, **like):
        return graph_parts.restore(self.input_path, like)


def plan_of(compute):
    """Decorates a function from `Feeds` to the tensors to save. Calling the result gives the plan's bytes."""

    @functools.cache
    def build():
        with new_graph() as graph:
            feeds = Feeds()
            save = graph_parts.save(feeds.output_path, compute(feeds), "save")
        return client_plan(graph, feeds.phase([save])).SerializeToString()

    return build


def total(dataset):
    return dataset.reduce(np.int64(0), lambda so_far, n: so_far + n)


@plan_of
def summing(feeds):
    return {"sum": total(feeds.numbers())}


@plan_of
def spinning(feeds):
    return {"n": tf.while_loop(lambda n: n > 0, lambda n: n % 5 + 1, [total(feeds.numbers())])[0]}


def numbers(*values):
    return [example(n=value) for value in values]


def edited(plan, change):
    """The bytes of a plan, or of one under plans/, after `change` has altered its message."""
    message = plan_pb2.ClientOnlyPlan.FromString(
        plan if isinstance(plan, bytes) else (PLANS / plan / "plan.pb").read_bytes()
    )
    change(message)
    return message.SerializeToString()


def succeeded(result):
    assert result.outcome is fl_client.Outcome.SUCCESS, result.message
    return result


class Store(fl_client.ExampleIteratorFactory):
    """Records how it is used. An item that is an exception is raised, and one that is callable is called."""

    def __init__(self, items, *, uri=None, counted=True):
        self.items, self.uri, self.counted = items, uri, counted
        self.selectors, self.reads, self.closes = [], 0, 0

    def can_handle(self, selector):
        return self.uri in (None, selector.collection_uri)

    def should_collect_stats(self):
        return self.counted

    def create_iterator(self, selector):
        self.selectors.append(selector)
        return _Pass(self, iter(self.items))


class _Pass:
    def __init__(self, store, items):
        self._store, self._items = store, items

    def __iter__(self):
        return self

    def __next__(self):
        item = next(self._items)
        self._store.reads += 1
        if isinstance(item, BaseException):
            raise item
        return item() if callable(item) else item

    def close(self):
        self._store.closes += 1

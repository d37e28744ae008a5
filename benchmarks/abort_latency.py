"""How soon `run_plan` returns after an abort, on plans that would never end. Needs the tensorflow extra."""

import functools
import gc
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import fl_client
from benchmarks.measuring import print_heading, print_row
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan
from plans import graph_parts


def _count(dataset: Any) -> Any:
    return dataset.reduce(np.int64(0), lambda count, _: count + 1)


def _for_ever(step: Callable[[Any], Any], start: Any) -> Any:
    return tf.reduce_sum(tf.while_loop(lambda x: tf.reduce_max(tf.abs(x)) >= 0, step, [start])[0])


def _products(examples: Any, side: int) -> Any:
    return _for_ever(lambda x: tf.tanh(x @ x), tf.fill([side, side], tf.cast(_count(examples), tf.float32)))


def _doubling_calls(examples: Any) -> Any:
    def level(depth: int, x: Any) -> Any:
        return (
            x + 1
            if not depth
            else tf.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, level(depth - 1, y)), [0, x])[1]
        )

    return level(14, _count(examples))


ENDLESS: dict[str, Callable[[Any], Any]] = {
    "a loop": lambda examples: _for_ever(lambda n: n % 5 + 1, _count(examples)),
    "nested loops": _doubling_calls,
    "a repeated store": lambda examples: _count(examples.repeat()),
    "a filter that passes nothing": lambda examples: _count(examples.cache().repeat().filter(lambda x: x == "")),
    "an endless skip": lambda examples: _count(examples.cache().repeat().skip(2**62)),
    "an endless batch": lambda examples: _count(examples.cache().repeat().batch(2**62)),
    "endless slices": lambda examples: _count(
        examples.flat_map(
            lambda x: tf.data.Dataset.from_tensor_slices(tf.zeros([tf.strings.length(x) * 10**8, 0]))
        ).skip(2**62)
    ),
    "small products": functools.partial(_products, side=300),
    "large products": functools.partial(_products, side=4000),
}


@functools.cache
def endless_plan(name: str) -> bytes:
    with new_graph() as graph:
        feeds = graph_parts.FederatedFeeds()
        result = ENDLESS[name](graph_parts.examples_of(feeds.token, "app:/any"))
        save = graph_parts.save(feeds.output_path, {"result": result}, "save")
    return client_plan(graph, feeds.phase([save])).SerializeToString()


def latency(plan: bytes, delay: float) -> float:
    gc.freeze()  # a device has no TensorFlow, whose objects make each full collection take 250 ms
    due = time.perf_counter() + delay
    result = fl_client.run_plan(plan, examples=[b"example"], should_abort=lambda: time.perf_counter() >= due)
    late = time.perf_counter() - due
    assert result.outcome is fl_client.Outcome.INTERRUPTED, result.message
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(10)
    return late


def main() -> None:
    print_heading("Plan", "Slowest of 8 aborts")
    for name in ENDLESS:
        slowest = max(latency(endless_plan(name), delay) for delay in np.geomspace(0.02, 4, 8))
        print_row(name, f"{slowest * 1e3:.0f} ms")


if __name__ == "__main__":
    main()

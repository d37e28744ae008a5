"""Rewrites FCP's custom ops and ours, and every op that takes a path, into calls back into Python.

The callbacks are the lite engine's kernels, so they reach the same registry and keep to the same workspace.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import FlClientError
from fl_client.common.tensors import dtype_name, string_scalar
from fl_client.datasets.iterator import DatasetIterator
from fl_client.engines.tensorflow.graph_editing import node_lists, rename_references
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.runtime import failures
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Graph, Node, Origin
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.datasets import external_dataset
from fl_client.runtime.readers.attributes import decode_attributes
from fl_client.runtime.readers.signatures import signature_of
from fl_client.runtime.tensorflow_fallback import as_array

# Each input is a dtype, or the attribute that holds the dtypes. The outputs are in `op_signatures`.
_INPUTS = {
    "AppendSlices": "string string string T",
    "CRC32": "T",
    "CreateTaskEligibilityInfo": "int64 string float32",
    "DeleteDir": "string bool",
    "DeleteFile": "string",
    "DictionaryLookup": "string",
    "DictionaryReverseLookup": "int64",
    "DictionarySize": "",
    "ExampleSelectorFuser": "string string string",
    "MakeSlicesSelectorExampleSelector": "string int32",
    "MergeAppendedSlices": "string",
    "PreparePictures": "string",
    "ReadFile": "string",
    "Restore": "string string",
    "RestoreSlice": "string string string",
    "RestoreV2": "string string string",
    "Save": "string string T",
    "SaveSlices": "string string string T",
    "WriteFile": "string string",
    "TensorName": "InputType",
    "TokenizeText": "string",
}
CUSTOM_OPS = frozenset({*_INPUTS, "ExternalDataset"})
_FUNCTION_PREFIX = "fl_client_external_dataset_"


class CustomOps:
    """One session's callbacks. Keep it alive while the session runs: TensorFlow holds them only weakly."""

    def __init__(self, tf: Any, context: RunContext) -> None:
        self._tf = tf
        self._context = context
        self._callback_holder = tf.Graph()
        self._iterators: dict[int, DatasetIterator] = {}
        self._iterator_ids = itertools.count()
        self.failure: FlClientError | None = None
        """Why a callback failed. TensorFlow would keep only the text of the exception."""

    def replace_in(self, graph_def: Any) -> None:
        for nodes, function in node_lists(graph_def):
            called_back = {node.name for node in nodes if node.op in _INPUTS}
            for node in nodes:
                if node.op == "ExternalDataset":
                    self._become_generator(node, graph_def.library)
                elif node.op in _INPUTS:
                    self._become_callback(node)
            if function is not None:
                function.signature.is_stateful |= bool(called_back)
                rename_references(nodes, function, functools.partial(_callback_output, called_back))

    def _become_generator(self, node: Any, library: Any) -> None:
        """Makes the node a GeneratorDataset, which starts at the first read and finalizes even if dropped early."""
        origin = Origin(node.name, node.op)
        steps: dict[str, tuple[Callable[..., Any], list[str], str]] = {
            "init_func": (self._open, ["string", "string"], "int64"),
            "next_func": (self._next, ["int64"], "string"),
            "finalize_func": (self._close, ["int64"], "int64"),
        }
        node.op = "GeneratorDataset"
        node.ClearField("attr")
        for step, (callback, inputs, output) in steps.items():
            function = library.function.add()
            function.signature.name = node.attr[step].func.name = f"{_FUNCTION_PREFIX}{len(library.function)}"
            self._define(function, self._guarded(callback, origin), self._enums(inputs), self._enums([output]))
            node.attr[f"T{step}_args"].list.SetInParent()
        node.attr["Tinit_func_args"].list.type.extend(self._enums(["string", "string"]))
        node.attr["output_types"].list.type.extend(self._enums(["string"]))
        node.attr["output_shapes"].list.shape.add()

    def _open(self, token: Any, selector: Any) -> Any:
        open_examples = external_dataset(token, selector).open_examples
        assert open_examples is not None
        number = next(self._iterator_ids)
        self._iterators[number] = open_examples()
        return np.int64(number)

    def _next(self, number: Any) -> Any:
        if self.failure is not None:
            raise StopIteration  # a graph that ignores errors would ask for ever
        return string_scalar(next(self._iterators[int(number)]))

    def _close(self, number: Any) -> Any:
        self._iterators.pop(int(number)).close()
        return number

    def _define(self, function: Any, callback: Callable[..., Any], inputs: list[int], outputs: list[int]) -> None:
        function.signature.is_stateful = True
        names = [function.signature.input_arg.add(name=f"in{i}", type=dtype).name for i, dtype in enumerate(inputs)]
        function.signature.output_arg.add(name="out", type=outputs[0])
        self._call(function.node_def.add(name="call", input=names), callback, inputs, outputs)
        function.ret["out"] = "call:output:0"

    def _become_callback(self, node: Any) -> None:
        kernel, node_def = KERNELS[node.op], NodeDef.FromString(node.SerializeToString())
        offered = {
            **decode_attributes(node_def, lambda name: Graph(name, (), (), ()), self._context.limits),
            "node_def": node_def,
        }
        keywords = {name: offered[name] for name in kernel.attribute_names if name in offered}
        if kernel.needs_context:
            keywords["run"] = self._context
        callback = self._guarded(functools.partial(kernel.function, **keywords), Origin(node.name, node.op))
        inputs, outputs = _INPUTS[node.op].split(), _output_types(node.op)
        self._call(node, callback, self._enums(inputs, node), self._enums(outputs, node))

    def _call(self, node: Any, callback: Callable[..., Any], inputs: list[int], outputs: list[int]) -> None:
        with self._callback_holder.as_default():
            token = self._tf.numpy_function(callback, [], self._tf.int64).op.get_attr("token")
        node.op = "PyFunc"
        node.ClearField("attr")
        node.attr["token"].s = token
        for attribute, dtypes in (("Tin", inputs), ("Tout", outputs)):
            node.attr[attribute].list.SetInParent()
            node.attr[attribute].list.type.extend(dtypes)

    def _enums(self, names: Sequence[str], node: Any = None) -> list[int]:
        enums: list[int] = []
        for name in names:
            if node is None or name not in node.attr:
                enums.append(self._tf.as_dtype(name).as_datatype_enum)
            else:
                enums += node.attr[name].list.type or filter(None, [node.attr[name].type])
        return enums

    def _guarded(self, function: Callable[..., Any], origin: Origin) -> Callable[..., Any]:
        def callback(*values: Any) -> Any:
            arguments = list(map(as_array, values))
            try:
                result = function(*arguments)
            except StopIteration:
                raise
            except Exception as error:
                self.failure = self.failure or failures.explain(
                    error, Node(origin.op, (), (), {}, origin), arguments, self._context.limits
                )
                raise RuntimeError(f"{origin.op} failed") from None
            if isinstance(result, list):
                return [tensor.copy() for tensor in result]  # TensorFlow may write to what it is given
            return None if isinstance(result, tuple) else result.copy()

        return callback


def _output_types(op: str) -> list[str]:
    signature = signature_of(op)
    assert signature is not None
    return [group.dtype if isinstance(group.dtype, str) else dtype_name(group.dtype) for group in signature.outputs]


def _callback_output(called_back: set[str], reference: str) -> str:
    """A function's reference to a node's output, under PyFunc's name for that if the node is now a callback."""
    name, *rest = reference.split(":")
    return f"{name}:output:{rest[-1]}" if rest and name in called_back else reference

"""Runs a builtin that has no kernel of ours on LiteRT's, through a model of that one op."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from fl_client.common import forking
from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING, Tensor

_UNSUPPORTED_TYPES = (schema.TensorType.RESOURCE, schema.TensorType.VARIANT, schema.TensorType.STRING)


class LiteRtOp:
    """One operator of a flatbuffer, with the declarations of its tensors. Safe to share."""

    def __init__(
        self,
        code: Any,
        operator: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        constants: Sequence[Tensor | None],
    ) -> None:
        """`inputs` has None for an omitted input; `constants` has an entry for each of the others."""
        self._code = code
        self._operator = operator
        self._inputs = inputs
        self._outputs = outputs
        self._constants = constants
        self._lock = forking.Lock()
        self._shapes: list[tuple[int, ...]] | None = None
        self._interpreter: Any = None

    def is_runnable(self) -> bool:
        """Whether LiteRT has a kernel for this op. Custom ops and calls of subgraphs have none here."""
        tensors = [tensor for tensor in (*self._inputs, *self._outputs) if tensor is not None]
        tables = filter(None, (self._operator.builtinOptions, self._operator.builtinOptions2))
        if self._code.customCode or any(tensor.type in _UNSUPPORTED_TYPES for tensor in tensors):
            return False
        if any("subgraph" in name.lower() for table in tables for name in vars(table)):
            return False
        try:
            self._build([(1,) if value is None else value.shape for value in self._constants])
        except (ValueError, RuntimeError):
            return False
        return True

    def __call__(self, *arguments: Tensor, limits: Limits) -> tuple[Tensor, ...]:
        assert all(argument.dtype != STRING for argument in arguments)
        shapes = [argument.shape for argument in arguments]
        fed = [argument for argument, value in zip(arguments, self._constants, strict=True) if value is None]
        with self._lock:
            try:
                if shapes != self._shapes:
                    self._shapes, self._interpreter = None, self._build(shapes)
                    self._interpreter.allocate_tensors()
                    self._shapes = shapes
                interpreter = self._interpreter
                for detail in interpreter.get_output_details():  # its memory is reserved, but not yet touched
                    limits.check_tensor(math.prod(detail["shape"].tolist()) * np.dtype(detail["dtype"]).itemsize)
                interpreter.reset_all_variables()
                for detail, argument in zip(interpreter.get_input_details(), fed, strict=True):
                    interpreter.set_tensor(detail["index"], np.asarray(argument, order="C"))
                interpreter.invoke()
                return tuple(np.asarray(interpreter.get_tensor(d["index"])) for d in interpreter.get_output_details())
            except (ValueError, RuntimeError):
                # LiteRT's message may quote values.
                raise KernelError("LiteRT's kernel rejects these inputs") from None

    def _build(self, shapes: Sequence[tuple[int, ...]]) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType  # 50 MB that most plans never need

        return Interpreter(
            model_content=self._one_op_model(shapes),
            num_threads=1,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )

    def _one_op_model(self, shapes: Sequence[tuple[int, ...]]) -> bytes:
        buffers, tensors, fed = [schema.BufferT()], [], []

        def add(declared: Any) -> Any:
            tensor = copy.copy(declared)
            tensor.buffer, tensor.shapeSignature = 0, None
            tensors.append(tensor)
            return tensor

        present = [declared for declared in self._inputs if declared is not None]
        for index, (declared, shape, value) in enumerate(zip(present, shapes, self._constants, strict=True)):
            tensor = add(declared)
            tensor.shape = list(shape)
            if value is None:
                fed.append(index)
            elif not tensor.isVariable:
                tensor.buffer = len(buffers)
                buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        for declared in self._outputs:
            add(declared)

        operator, positions = copy.copy(self._operator), iter(range(len(present)))
        operator.opcodeIndex, operator.intermediates = 0, None
        operator.inputs = [-1 if declared is None else next(positions) for declared in self._inputs]
        operator.outputs = list(range(len(present), len(tensors)))
        subgraph = schema.SubGraphT(tensors=tensors, inputs=fed, outputs=operator.outputs, operators=[operator])
        model = schema.ModelT(version=3, operatorCodes=[self._code], subgraphs=[subgraph], buffers=buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

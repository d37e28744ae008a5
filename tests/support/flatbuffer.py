"""TFLite models of one op."""

from collections.abc import Callable

import attrs
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from fl_client.authoring.conversion import pack
from fl_client.runtime.readers.tflite import DTYPES

_TYPES = {dtype: number for number, dtype in DTYPES.items()}


@attrs.frozen
class Input:
    sample: Callable


def one_op_model(name, inputs, output_dtypes, options=None, scales=()):
    """An input is an `Input`, a constant array, or None if it is left out. `scales` quantizes tensors, in order."""
    buffers, tensors, slots, fed = [schema.BufferT()], [], [], []
    for given in inputs:
        slots.append(-1 if given is None else len(tensors))
        if given is None:
            continue
        value = given.sample() if isinstance(given, Input) else given
        tensors.append(schema.TensorT(name=f"in{len(tensors)}", shape=list(value.shape), type=_TYPES[value.dtype]))
        if isinstance(given, Input):
            fed.append(slots[-1])
        else:
            tensors[-1].buffer = len(buffers)
            buffers.append(schema.BufferT(data=list(value.tobytes())))
    outputs = list(range(len(tensors), len(tensors) + len(output_dtypes)))
    tensors += [schema.TensorT(name="out", shape=[], type=_TYPES[np.dtype(dtype)]) for dtype in output_dtypes]
    for tensor, scale in zip(tensors, scales, strict=False):
        tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0]) if scale else None

    number = getattr(schema.BuiltinOperator, name)
    operator = schema.OperatorT(inputs=slots, outputs=outputs, builtinOptions=options)
    if options is not None:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    code = schema.OperatorCodeT(
        builtinCode=number, deprecatedBuiltinCode=min(number, 127), version=2 if name == "BROADCAST_TO" else 1
    )
    subgraph = schema.SubGraphT(tensors=tensors, inputs=fed, outputs=outputs, operators=[operator])
    return pack(schema.ModelT(version=3, operatorCodes=[code], subgraphs=[subgraph], buffers=buffers))

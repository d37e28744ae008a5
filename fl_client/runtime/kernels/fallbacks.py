"""Ops that another runtime computes."""

from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import DATA, Function, acts, views


@acts("_LiteRt", takes=["op"], returns_many=True)  # some builtins draw random numbers
def litert(*inputs: Tensor, op: Function) -> tuple[Tensor, ...]:
    return op(*inputs)


@views("_TensorFlow", shaped_by=DATA, takes=["op"], returns_many=True)
def tensorflow(*inputs: Tensor, op: Function) -> tuple[Tensor, ...]:
    return op(*inputs)

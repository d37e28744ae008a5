"""Ops that another runtime computes."""

from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import DATA, Function, acts, views


@acts("_LiteRt")  # some builtins draw random numbers
def litert(*inputs: Tensor, op: Function) -> tuple[Tensor, ...]:
    return op(*inputs)


@views("_TensorFlow", shaped_by=DATA)
def tensorflow(*inputs: Tensor, op: Function) -> tuple[Tensor, ...]:
    return op(*inputs)

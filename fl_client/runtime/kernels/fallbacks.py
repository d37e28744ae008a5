"""Ops that another runtime computes."""

from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import DATA, Function, acts, views


@acts("_LiteRt", takes=["limits", "op"], returns_many=True)  # some builtins draw random numbers
def litert(*inputs: Tensor, op: Function, limits: Limits) -> tuple[Tensor, ...]:
    return op(*inputs, limits=limits)


@views("_TensorFlow", shaped_by=DATA, takes=["limits", "op"], returns_many=True)
def tensorflow(*inputs: Tensor, op: Function, limits: Limits) -> tuple[Tensor, ...]:
    return op(*inputs, limits=limits)

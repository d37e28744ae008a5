"""Groups of ops that several passes treat alike."""

import math

from fl_client.runtime.ir import Node, Value
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.registry import EVERY_INPUT

_MORE_ELEMENTWISE = """
    Cast SelectV2 DivNoNan MulNoNan SqrtGrad RsqrtGrad ReciprocalGrad SigmoidGrad TanhGrad LeakyRelu LeakyReluGrad
    Elu EluGrad Selu SeluGrad Softplus SoftplusGrad Erf Erfc FloorDiv FloorMod _Gelu _HardSwish
"""
ELEMENTWISE = frozenset(
    {*_MORE_ELEMENTWISE.split(), *(name for name, kernel in KERNELS.items() if kernel.overwrites is EVERY_INPUT)}
)
"""Each item of the result comes from the same item of each input, once they are broadcast."""
VIEWS = frozenset({"Reshape", "_Reshape", "Transpose", "_Permute", "_Index", "BroadcastTo", "Identity"})


def size_of(value: Value) -> int:
    """The number of items, or 0 if that is not known."""
    return 0 if value.shape is None else math.prod(value.shape)


def is_light(node: Node) -> bool:
    """Whether the node can share a pass over memory with its neighbours."""
    return node.op in ELEMENTWISE or node.op in VIEWS

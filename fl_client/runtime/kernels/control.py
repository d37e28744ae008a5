"""Control flow and checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import HANDLE, DType, Shape, Tensor, fits, zeros
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.registry import DATA, Function, acts, computes, views
from fl_client.runtime.ownership import exclusive_copies


def is_true(condition: Tensor) -> bool:
    return bool(condition.item()) if condition.size == 1 else condition.size > 0


@acts("If", "StatelessIf", takes=["then_branch", "else_branch"], returns_many=True)
def if_(condition: Tensor, *arguments: Any, then_branch: Function, else_branch: Function) -> tuple[Any, ...]:
    return (then_branch if is_true(condition) else else_branch)(*arguments)


@acts("Case", "StatelessCase", takes=["branches"], returns_many=True)
def case(index: Tensor, *arguments: Any, branches: Sequence[Function]) -> tuple[Any, ...]:
    return branches[index.item() if 0 <= index.item() < len(branches) else -1](*arguments)


@acts("While", "StatelessWhile", loop_body="body", takes=["cond", "body", "donated", "run"], returns_many=True)
def while_(*state: Any, cond: Function, body: Function, donated: frozenset[int], run: RunContext) -> tuple[Any, ...]:
    state = exclusive_copies(state, donated)
    while is_true(*cond(*state)):
        run.check_stop()
        state = body(*state)
    return state


@acts("PartitionedCall", "StatefulPartitionedCall", takes=["f"], returns_many=True)
def call(*arguments: Any, f: Function) -> tuple[Any, ...]:
    return f(*arguments)


@acts("_CallOnce", takes=["f", "key", "run"], returns_many=True)
def call_once(*, f: Function, key: int, run: RunContext) -> tuple[Any, ...]:
    return run.resource(("initializer", key), f)


@computes("_ExclusiveCopy")
def copy(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray else value


@views("_FirstAlive", shaped_by=DATA, returns_many=True)
def first_alive(*inputs: Any) -> tuple[Any, Tensor]:
    """What Merge becomes. It gets the values, and then whether each is alive."""
    position = [is_true(flag) for flag in inputs[len(inputs) // 2 :]].index(True)
    return inputs[position], np.array(position, np.int32)


@computes("ToBool")
def to_bool(x: Tensor) -> Tensor:
    return np.array(x.size > 0 if x.ndim else bool(x.item()))


@views("FakeParam", takes=["dtype"])
def fake_parameter(*, dtype: DType) -> Any:
    """What one branch returns in the place of the other's intermediate result. Nothing reads it."""
    return Handle() if dtype == HANDLE else zeros((), dtype)


@views(
    "Identity", "StopGradient", "PreventGradient", "Snapshot", "PlaceholderWithDefault", "DeepCopy", "GuaranteeConst"
)
def identity(value: Any) -> Any:
    return value


@views("IdentityN", returns_many=True)
def identity_n(*values: Any) -> tuple[Any, ...]:
    return values


_DELETERS = ("DeleteIterator", "DeleteMemoryCache", "DeleteSeedGenerator", "DeleteRandomSeedGenerator")


@views("NoOp", "PrintV2", "DisableCopyOnRead", *_DELETERS, returns_many=True)
def do_nothing(*_: Any) -> tuple[()]:
    """Ops without an effect here. PrintV2 is one because what a plan prints may come from examples."""
    return ()


@views("Print")
def print_nothing(value: Any, *_: Any) -> Any:
    return value


@acts("Assert", takes=["constant_text"], returns_many=True)
def assert_(condition: Tensor, *_: Tensor, constant_text: str) -> tuple[()]:
    if not is_true(condition):
        raise KernelError(f"assertion failed: {constant_text}" if constant_text else "assertion failed")
    return ()


@acts("CheckNumerics", "CheckNumericsV2", shaped_by=(), takes=["message"])
def check_numerics(tensor: Tensor, *, message: str = "") -> Tensor:
    if not np.isfinite(tensor).all():
        raise KernelError(f"the tensor has NaN or infinity: {message}")
    return tensor


@views("EnsureShape", takes=["shape"])
def ensure_shape(tensor: Tensor, *, shape: Shape | None) -> Tensor:
    if not fits(tensor.shape, shape):
        raise KernelError(f"the shape must be {list(shape or ())}")
    return tensor

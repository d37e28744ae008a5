"""Resource variables. An assignment replaces the array, so that earlier reads stay as they were."""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import DType, Tensor, dtype_name
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Origin
from fl_client.runtime.kernels import indexing
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.registry import acts, computes, views

ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name by which TensorFlow asks for a new, unshared resource."""
_Formula = TypeVar("_Formula", bound=Callable[..., tuple[Tensor, ...]])


@attrs.frozen
class Twin:
    op: str
    variables: int = 1
    """How many of its first inputs are variables."""


REFERENCE_TWINS = {"Assign": Twin("AssignVariableOp"), "IsVariableInitialized": Twin("VarIsInitializedOp")}
"""For each op on TensorFlow 1's reference variables, the one that does the same to resources."""
UPDATES: dict[str, int] = {}
"""The ops that compute new values from old ones, and how many of their first inputs are variables."""


@attrs.define(eq=False)
class Variable(Handle):
    name: str
    value: Any = None

    def read(self) -> Any:
        if self.value is None:
            raise KernelError(f"variable {self.name!r} is read before it is assigned")
        return self.value


@acts("VarHandleOp", takes=["container", "shared_name", "origin", "run"])
def variable_handle(*, container: str = "", shared_name: str = "", origin: Origin, run: RunContext) -> Variable:
    if shared_name == ANONYMOUS_NAME:
        return Variable(origin.name)
    name = shared_name or origin.name
    return run.resource(("variable", container, name), lambda: Variable(name))


@acts("ReadVariableOp", takes=["dtype"])
def read(variable: Variable, *, dtype: DType) -> Any:
    if (value := variable.read()).dtype != dtype:
        raise KernelError(f"variable {variable.name!r} is {dtype_name(value.dtype)}, not {dtype_name(dtype)}")
    return value


@acts("AssignVariableOp", takes=["validate_shape"], returns_many=True)
def assign(variable: Variable, value: Any, *, validate_shape: bool = False) -> tuple[()]:
    if validate_shape and variable.value is not None:
        check_update(variable.value, value)
    variable.value = value
    return ()


@acts("VarIsInitializedOp", shaped_by=())
def is_initialized(variable: Variable) -> Tensor:
    return np.array(variable.value is not None)


@acts("VariableShape", takes=["out_type"])
def variable_shape(variable: Variable, *, out_type: DType) -> Tensor:
    return np.array(variable.read().shape, out_type)


@acts("DestroyResourceOp", returns_many=True)
def destroy(resource: Handle) -> tuple[()]:
    return assign(resource, None) if isinstance(resource, Variable) else ()


@acts("ResourceGather", takes=["batch_dims"])
def gather(variable: Variable, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gather(variable.read(), indices, np.array(batch_dims), batch_dims=batch_dims)


@acts("ResourceGatherNd")
def gather_nd(variable: Variable, indices: Tensor) -> Tensor:
    return indexing.gather_nd(variable.read(), indices)


@views("_CheckUpdate", shape_only_inputs=[0, 1], returns_many=True)
def check_update(old: Tensor, update: Tensor) -> tuple[()]:
    if update.shape != old.shape:
        raise KernelError("the update does not have the variable's shape")
    return ()


def _updates(op: str, variables: int = 1, reference_op: str | None = None) -> Callable[[_Formula], _Formula]:
    """Registers a formula from old values to new ones as `_op`, and as `op` on the variables that hold them."""

    def register(formula: _Formula) -> _Formula:
        @acts(op, takes=["use_nesterov"], returns_many=True)
        def update(*inputs: Any, **attributes: Any) -> tuple[()]:
            old = [variable.read() for variable in inputs[:variables]]
            for variable, new in zip(inputs, formula(*old, *inputs[variables:], **attributes), strict=False):
                check_update(variable.value, new)
                variable.value = new
            return ()

        UPDATES[op] = variables
        if reference_op:
            REFERENCE_TWINS[reference_op] = Twin(op, variables)
        return computes(f"_{op}", takes=["use_nesterov"], returns_many=True)(formula)

    return register


@_updates("AssignAddVariableOp", reference_op="AssignAdd")
def add(old: Tensor, delta: Tensor) -> tuple[Tensor]:
    check_update(old, delta)
    return (old + delta,)


@_updates("AssignSubVariableOp", reference_op="AssignSub")
def subtract(old: Tensor, delta: Tensor) -> tuple[Tensor]:
    check_update(old, delta)
    return (old - delta,)


def _register_scatters(name: str, ufunc: np.ufunc | None) -> None:
    @_updates(f"ResourceScatter{name}", reference_op=f"Scatter{name}")
    def scatter_rows(old: Tensor, rows: Tensor, updates: Tensor) -> tuple[Tensor]:
        result = np.array(old, order="C")
        indexing.combine_rows(ufunc, result, rows, updates)
        return (result,)

    @_updates(f"ResourceScatterNd{name}", reference_op=f"ScatterNd{name}")
    def scatter_nd(old: Tensor, indices: Tensor, updates: Tensor) -> tuple[Tensor]:
        return (indexing.scatter(ufunc, old, indices, updates),)


for _name, _ufunc in indexing.SCATTERS.items():
    _register_scatters(_name, _ufunc)


@_updates("ResourceApplyGradientDescent", reference_op="ApplyGradientDescent")
def gradient_descent(weights: Tensor, rate: Tensor, gradient: Tensor) -> tuple[Tensor]:
    return subtract(weights, rate * gradient)


@_updates("ResourceApplyMomentum", 2, "ApplyMomentum")
def momentum_step(
    weights: Tensor, total: Tensor, rate: Tensor, gradient: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> tuple[Tensor, ...]:
    total = total * momentum + gradient
    return (*subtract(weights, rate * (gradient + total * momentum if use_nesterov else total)), total)


@_updates("ResourceApplyKerasMomentum", 2)
def keras_momentum_step(
    weights: Tensor, speed: Tensor, rate: Tensor, gradient: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> tuple[Tensor, ...]:
    speed = speed * momentum - rate * gradient
    return (*add(weights, speed * momentum - rate * gradient if use_nesterov else speed), speed)


@_updates("ResourceApplyAdam", 3, "ApplyAdam")
def adam_step(
    weights: Tensor, first: Tensor, second: Tensor, *inputs: Tensor, use_nesterov: bool = False
) -> tuple[Tensor, ...]:
    beta1_power, beta2_power, rate, beta1, beta2, epsilon, gradient = inputs
    first = first + (gradient - first) * (1 - beta1)
    second = second + (gradient * gradient - second) * (1 - beta2)
    direction = first * beta1 + gradient * (1 - beta1) if use_nesterov else first
    step = rate * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    return (*subtract(weights, direction * step / (np.sqrt(second) + epsilon)), first, second)

"""Resource variables. An assignment replaces the array, so that earlier reads stay as they were."""

from typing import Any

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import DType, Tensor, dtype_name
from fl_client.runtime.context import RunContext
from fl_client.runtime.ir import Node
from fl_client.runtime.kernels import indexing
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.registry import acts

ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name by which TensorFlow asks for a new, unshared resource."""


@attrs.define(eq=False)
class Variable(Handle):
    name: str
    value: Any = None

    def read(self) -> Any:
        if self.value is None:
            raise KernelError(f"variable {self.name!r} is read before it is assigned")
        return self.value

    def update(self, value: Tensor) -> tuple[()]:
        if value.shape != self.read().shape:
            raise KernelError(f"the update does not have the shape of variable {self.name!r}")
        self.value = value
        return ()


@acts("VarHandleOp")
def variable_handle(*, container: str = "", shared_name: str = "", site: Node, run: RunContext) -> Variable:
    if shared_name == ANONYMOUS_NAME:
        return Variable(site.origin.name)
    name = shared_name or site.origin.name
    return run.resource(("variable", container, name), lambda: Variable(name))


@acts("ReadVariableOp")
def read(variable: Variable, *, dtype: DType) -> Any:
    if (value := variable.read()).dtype != dtype:
        raise KernelError(f"variable {variable.name!r} is {dtype_name(value.dtype)}, not {dtype_name(dtype)}")
    return value


@acts("AssignVariableOp")
def assign(variable: Variable, value: Any) -> tuple[()]:
    variable.value = value
    return ()


@acts("AssignAddVariableOp")
def assign_add(variable: Variable, delta: Tensor) -> tuple[()]:
    return variable.update(variable.read() + delta)


@acts("AssignSubVariableOp")
def assign_subtract(variable: Variable, delta: Tensor) -> tuple[()]:
    return variable.update(variable.read() - delta)


@acts("VarIsInitializedOp", shaped_by=())
def is_initialized(variable: Variable) -> Tensor:
    return np.array(variable.value is not None)


@acts("VariableShape")
def variable_shape(variable: Variable, *, out_type: DType) -> Tensor:
    return np.array(variable.read().shape, out_type)


@acts("DestroyResourceOp")
def destroy(resource: Handle) -> tuple[()]:
    return assign(resource, None) if isinstance(resource, Variable) else ()


@acts("ResourceGather")
def gather(variable: Variable, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gather(variable.read(), indices, np.array(batch_dims), batch_dims=batch_dims)


@acts("ResourceGatherNd")
def gather_nd(variable: Variable, indices: Tensor) -> Tensor:
    return indexing.gather_nd(variable.read(), indices)


def _register_scatters(name: str, ufunc: np.ufunc | None) -> None:
    @acts(f"ResourceScatter{name}")
    def scatter_rows(variable: Variable, rows: Tensor, updates: Tensor) -> tuple[()]:
        result = np.array(variable.read(), order="C")
        indexing.combine_rows(ufunc, result, rows, updates)
        return variable.update(result)

    @acts(f"ResourceScatterNd{name}")
    def scatter_nd(variable: Variable, indices: Tensor, updates: Tensor) -> tuple[()]:
        return variable.update(indexing.scatter(ufunc, variable.read(), indices, updates))


for _name, _ufunc in indexing.SCATTERS.items():
    _register_scatters(_name, _ufunc)


@acts("ResourceApplyGradientDescent")
def apply_gradient_descent(variable: Variable, rate: Tensor, gradient: Tensor) -> tuple[()]:
    return assign_subtract(variable, rate * gradient)


@acts("ResourceApplyMomentum")
def apply_momentum(
    variable: Variable, total: Variable, rate: Tensor, gradient: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> tuple[()]:
    total.update(total.read() * momentum + gradient)
    return assign_subtract(variable, rate * (gradient + total.read() * momentum if use_nesterov else total.read()))


@acts("ResourceApplyKerasMomentum")
def apply_keras_momentum(
    variable: Variable, speed: Variable, rate: Tensor, gradient: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> tuple[()]:
    speed.update(speed.read() * momentum - rate * gradient)
    return assign_add(variable, speed.read() * momentum - rate * gradient if use_nesterov else speed.read())


@acts("ResourceApplyAdam")
def apply_adam(
    variable: Variable, first: Variable, second: Variable, *inputs: Tensor, use_nesterov: bool = False
) -> tuple[()]:
    beta1_power, beta2_power, rate, beta1, beta2, epsilon, gradient = inputs
    first.update(first.read() + (gradient - first.read()) * (1 - beta1))
    second.update(second.read() + (gradient * gradient - second.read()) * (1 - beta2))
    direction = first.read() * beta1 + gradient * (1 - beta1) if use_nesterov else first.read()
    step = rate * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    return assign_subtract(variable, direction * step / (np.sqrt(second.read()) + epsilon))

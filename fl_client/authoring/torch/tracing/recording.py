"""Runs a module on tensors without data, and records its step as ATen's ops, none of which writes in place."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental import _config as shape_settings
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from fl_client.authoring.torch.lowering.registry import LOWERINGS, name_of
from fl_client.authoring.torch.tracing import side_effects
from fl_client.authoring.torch.tracing.free_sizes import FreeSizes
from fl_client.authoring.torch.tracing.origins import Origins
from fl_client.authoring.torch.tracing.substitutes import substituting
from fl_client.common.errors import FlClientError, InvalidArgumentError

Function = Callable[[Any, dict[str, Tensor]], tuple[Tensor, Mapping[str, Tensor]]]
"""From a module and a batch to the loss and any other results."""

_ALSO_DECOMPOSED = ("elu", "leaky_relu")


class Recording(NamedTuple):
    program: fx.GraphModule
    inputs: dict[str, dict[str, fx.Node]]
    """Under `state` and `batch`."""
    results: dict[str, dict[str, fx.Node]]
    """Under `loss`, `outputs`, `gradients` and `buffers`."""
    constants: dict[str, Tensor]
    """The part of the state that `state_dict` leaves out."""


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """The tensors of `state_dict`, themselves. A tied one comes once, under its first key."""
    first: dict[int, tuple[str, Tensor]] = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        first.setdefault(id(tensor), (key, tensor))
    return dict(first.values())


def record(
    module: nn.Module, function: Function, sample: Mapping[str, Tensor], free: FreeSizes, *, differentiate: bool
) -> Recording:
    state = state_of(module)
    own = {id(tensor): key for key, tensor in (*module.named_buffers(), *module.named_parameters())}
    if strangers := [key for key, tensor in state.items() if id(tensor) not in own]:
        raise InvalidArgumentError(
            f"{strangers[0]} in the module's state_dict is no parameter or buffer, so a plan cannot hold it. "
            "Register it as one, and remove any hook that changes the state_dict."
        )
    saved = set(map(id, state.values()))
    constants = {key: tensor for key, tensor in module.named_buffers() if id(tensor) not in saved}
    tensors, origins, layout = state | constants, Origins(module), {}
    trained = [key for key, tensor in state.items() if differentiate and tensor.requires_grad]
    paths = {key: f"module.{own[id(tensor)]}" for key, tensor in tensors.items()}

    def both_passes(weights: dict[str, Tensor], batch: dict[str, Tensor]) -> dict[str, Mapping[str, Tensor]]:
        with origins.forward(), substituting(module):
            loss, outputs = function(module, batch)
        with origins.backward(loss):
            found = torch.autograd.grad(loss, list(weights.values()), allow_unused=True) if loss.requires_grad else ()
        gradients = {key: x for key, x in zip(weights, found, strict=False) if x is not None}
        return {"loss": {"": loss}, "outputs": outputs, "gradients": gradients}

    def step(*given: Tensor) -> list[Tensor]:
        before = dict(zip(tensors, given, strict=False))
        with FunctionalTensorMode():
            held = {paths[key]: FunctionalTensor.to_functional(x) for key, x in before.items()}
            batch = dict(zip(sample, map(FunctionalTensor.to_functional, given[len(before) :]), strict=True))
            weights = {key: held[paths[key]].requires_grad_() for key in trained}
            # It puts any buffer that the module assigns into `held`.
            wrapped = torch.func.functional_call(_Caller(module, both_passes), held, (weights, batch))
            results = {kind: {key: x.from_functional() for key, x in each.items()} for kind, each in wrapped.items()}
            after = {key: held[path].from_functional() for key, path in paths.items()}
        results["buffers"] = {key: x for key, x in after.items() if x is not before[key]}
        layout.update({kind: list(each) for kind, each in results.items()})
        return [tensor for each in results.values() for tensor in each.values()]

    side_effects.check_hooks({key: state[key] for key in trained})
    with (
        _explaining(origins),
        side_effects.attributes_kept(module),
        side_effects.without_foreign_draws(),
        shape_settings.patch(backed_size_oblivious=True),  # or PyTorch would take it that no size is 1
    ):
        with FakeTensorMode(shape_env=free.environment, allow_non_fake_inputs=True):
            stand_ins = [torch.empty(each.shape, dtype=each.dtype) for each in tensors.values()]
            stand_ins += [torch.empty(free.shapes[name], dtype=each.dtype) for name, each in sample.items()]
        with torch.set_grad_enabled(bool(trained)):
            program = make_fx(step, _decompositions(), "symbolic", _allow_non_fake_inputs=True)(*stand_ins)
    placeholders, returned = iter(program.graph.find_nodes(op="placeholder")), iter(program.graph.output_node().args[0])
    inputs = {kind: {key: next(placeholders) for key in keys} for kind, keys in (("state", tensors), ("batch", sample))}
    results = {kind: {key: next(returned) for key in keys} for kind, keys in layout.items()}
    side_effects.check_changes(results["buffers"], tensors, constants)
    side_effects.check_constants(program, state)
    free.check()
    return Recording(program, inputs, results, constants)


class _Caller(nn.Module):  # type: ignore[misc]
    """Lets `functional_call` replace the weights for the loss and the backward pass as well."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self.forward = module, function


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's own ways to write an op in simpler ones, for those that have no lowering."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    return {op: way for op, way in {**core_aten_decompositions(), **more}.items() if name_of(op) not in LOWERINGS}


@contextlib.contextmanager
def _explaining(origins: Origins) -> Iterator[None]:
    try:
        yield
    except FlClientError:
        raise
    except GuardOnDataDependentSymNode as error:
        raise InvalidArgumentError(
            f"In {origins.current}, Python decides by the values in a tensor, which a plan cannot. "
            "Use torch.where and masks in place of if, item() and shapes that depend on the data."
        ) from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InvalidArgumentError(f"The step cannot be traced. It fails in {origins.current}: {cause}.") from error

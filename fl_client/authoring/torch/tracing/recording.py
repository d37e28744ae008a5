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

    def step(*given: Tensor) -> list[Tensor]:
        with FunctionalTensorMode():
            wrapped = [FunctionalTensor.to_functional(each) for each in given]
            before, batch = dict(zip(tensors, wrapped, strict=False)), wrapped[len(tensors) :]
            weights = [before[key].requires_grad_() for key in trained]
            paths = {f"module.{own[id(tensors[key])]}": each for key, each in before.items()}
            with origins.forward(), substituting(module):
                caller = _Caller(module, function)
                loss, outputs = torch.func.functional_call(caller, paths, dict(zip(sample, batch, strict=True)))
            with origins.backward(loss):
                gradients = torch.autograd.grad(loss, weights, allow_unused=True) if loss.requires_grad else ()
            after = {key: paths[f"module.{own[id(tensor)]}"].from_functional() for key, tensor in tensors.items()}
            results = {
                "loss": {"": loss.from_functional()},
                "outputs": {name: each.from_functional() for name, each in outputs.items()},
                "gradients": {
                    k: x.from_functional() for k, x in zip(trained, gradients, strict=False) if x is not None
                },
                "buffers": {key: new for (key, new), old in zip(after.items(), given, strict=False) if new is not old},
            }
        layout.update({kind: list(each) for kind, each in results.items()})
        return [tensor for each in results.values() for tensor in each.values()]

    with _explaining(origins), _attributes_kept(module), shape_settings.patch(backed_size_oblivious=True):
        with FakeTensorMode(shape_env=free.environment, allow_non_fake_inputs=True):
            stand_ins = [torch.empty(each.shape, dtype=each.dtype) for each in tensors.values()]
            stand_ins += [torch.empty(free.shapes[name], dtype=each.dtype) for name, each in sample.items()]
        with torch.set_grad_enabled(bool(trained)):
            program = make_fx(step, _decompositions(), "symbolic", _allow_non_fake_inputs=True)(*stand_ins)
    placeholders, returned = iter(program.graph.find_nodes(op="placeholder")), iter(program.graph.output_node().args[0])
    inputs = {kind: {key: next(placeholders) for key in keys} for kind, keys in (("state", tensors), ("batch", sample))}
    results = {kind: {key: next(returned) for key in keys} for kind, keys in layout.items()}
    recording = Recording(program, inputs, results, constants)
    _check_state(recording, tensors)
    free.check()
    return recording


class _Caller(nn.Module):  # type: ignore[misc]
    """Lets `functional_call` replace the weights for the loss as well."""

    def __init__(self, module: nn.Module, function: Function) -> None:
        super().__init__()
        self.module, self.forward = module, functools.partial(function, module)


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


@contextlib.contextmanager
def _attributes_kept(module: nn.Module) -> Iterator[None]:
    """Undoes what `forward` assigns. A number that it changes would stand still in a plan, so that is refused."""
    saved = {name: (part, dict(vars(part))) for name, part in module.named_modules()}
    try:
        yield
        for name, (part, before) in saved.items():
            for key, new in vars(part).items():
                old = before.get(key, getattr(type(part), key, None))
                if type(old) in (int, float) and type(new) in (int, float) and new != old:
                    raise InvalidArgumentError(
                        f"forward changes the attribute {f'{name}.{key}'.lstrip('.')}, which a plan would not. "
                        "Keep it in a tensor, with register_buffer."
                    )
    finally:
        for part, before in saved.values():
            vars(part).clear()
            vars(part).update(before)


def _check_state(recording: Recording, tensors: Mapping[str, Tensor]) -> None:
    for key, node in recording.results["buffers"].items():
        old, new = tensors[key], node.meta["val"]
        if (
            key in recording.constants
            or old.requires_grad
            or (str(new.shape), new.dtype) != (str(old.shape), old.dtype)
        ):
            raise InvalidArgumentError(
                f"forward changes {key}. A plan can only carry that for a persistent buffer "
                "that keeps its shape and dtype."
            )
    places = {tensor.untyped_storage().data_ptr(): key for key, tensor in tensors.items() if tensor.numel()}
    for node in recording.program.graph.find_nodes(op="get_attr"):
        shared = places.get(getattr(recording.program, str(node.target)).untyped_storage().data_ptr())
        if shared is not None and shared not in recording.constants:
            raise InvalidArgumentError(
                f"The step reaches {shared} through a reference of its own, where a plan would see only the first value. "
                "Read it from the module each time."
            )

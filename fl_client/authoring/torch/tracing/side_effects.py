"""Refuses a step that does more than its recorded ops say, since a plan would quietly do less."""

import contextlib
import random
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, fx, nn

from fl_client.common.errors import InvalidArgumentError


@contextlib.contextmanager
def attributes_kept(module: nn.Module) -> Iterator[None]:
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


@contextlib.contextmanager
def without_foreign_draws() -> Iterator[None]:
    def states() -> Any:
        return random.getstate(), str(np.random.get_state())  # noqa: NPY002

    before = states()
    yield
    if states() != before:
        raise InvalidArgumentError(
            "The step draws from Python's or NumPy's random numbers, which a plan would draw only once. Use torch.rand."
        )


def check_hooks(tensors: Mapping[str, Tensor]) -> None:
    for key, tensor in tensors.items():
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            raise InvalidArgumentError(f"{key} has a hook on its gradient, which a plan would not run. Remove it.")


def check_changes(changed: Mapping[str, fx.Node], tensors: Mapping[str, Tensor], unsaved: Collection[str]) -> None:
    for key, node in changed.items():
        old, new = tensors[key], node.meta["val"]
        if key in unsaved or old.requires_grad or (str(new.shape), new.dtype) != (str(old.shape), old.dtype):
            raise InvalidArgumentError(
                f"forward changes {key}. A plan can only carry that for a persistent buffer "
                "that keeps its shape and dtype."
            )


def check_constants(program: fx.GraphModule, state: Mapping[str, Tensor]) -> None:
    places = {tensor.untyped_storage().data_ptr(): key for key, tensor in state.items() if tensor.numel()}
    for node in program.graph.find_nodes(op="get_attr"):
        if not isinstance(constant := getattr(program, str(node.target)), Tensor):
            raise InvalidArgumentError(f"A plan cannot hold a {type(constant).__name__}. Write the step without it.")
        if key := places.get(constant.untyped_storage().data_ptr()):
            raise InvalidArgumentError(
                f"The step reaches {key} through a reference of its own, where a plan would see only the first value. "
                "Read it from the module each time."
            )

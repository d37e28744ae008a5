"""Tells which module each recorded op comes from."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from torch import fx, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_ORIGIN = "origin"
_OUTSIDE = "the loss"


class Origins:
    def __init__(self, module: nn.Module) -> None:
        self._module, self._running = module, [_OUTSIDE]

    @property
    def current(self) -> str:
        """The module that is running, or that has failed."""
        return self._running[-1]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for name, part in self._module.named_modules():
                label = f"{name} ({type(part).__name__})" if name else type(part).__name__
                hooks.enter_context(part.register_forward_pre_hook(functools.partial(self._enter, label), prepend=True))
                hooks.enter_context(part.register_forward_hook(self._leave))
            yield
        self._label_new_nodes()
        self._running.append("the backward pass")

    def _enter(self, label: str, *_: Any) -> None:
        self._label_new_nodes()
        self._running.append(label)

    def _leave(self, *_: Any) -> None:
        self._label_new_nodes()
        self._running.pop()

    def _label_new_nodes(self) -> None:
        mode: Any = get_proxy_mode()
        for node in itertools.takewhile(lambda node: _ORIGIN not in node.meta, reversed(mode.tracer.graph.nodes)):
            node.meta[_ORIGIN] = self.current


def origin_of(node: fx.Node) -> str | None:
    """None for an op of the backward pass."""
    return node.meta.get(_ORIGIN)

"""Tells which module each recorded op comes from, in the backward pass too."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_ORIGIN, _IS_BACKWARD = "origin", "is_backward"
_OUTSIDE = "the loss"


class Origins:
    def __init__(self, module: nn.Module) -> None:
        self._module, self._running = module, [_OUTSIDE]
        self._is_backward = False
        self._changes = [(0, _OUTSIDE)]
        """Who ran from which of autograd's sequence numbers on."""

    @property
    def current(self) -> str:
        """The module that is running, or that has failed."""
        return self._running[-1]

    @contextlib.contextmanager
    def forward(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for name, part in self._module.named_modules():
                label = f"{name} ({type(part).__name__})" if name else type(part).__name__
                hooks.enter_context(part.register_forward_pre_hook(functools.partial(self._enter, label), prepend=True))
                hooks.enter_context(part.register_forward_hook(self._leave))
            yield

    @contextlib.contextmanager
    def backward(self, loss: torch.Tensor) -> Iterator[None]:
        self._label_new_nodes()
        self._is_backward = True
        pending: list[Any] = [loss.grad_fn]
        seen = {None}
        while pending:
            if (step := pending.pop()) not in seen:
                seen.add(step)
                at = bisect.bisect(self._changes, step._sequence_nr(), key=lambda change: change[0])
                step.register_prehook(functools.partial(self._enter, self._changes[at - 1][1]))
                pending += [following for following, _ in step.next_functions]
        yield
        self._label_new_nodes()

    def _enter(self, label: str, *_: Any) -> None:
        self._label_new_nodes()
        self._running.append(label)
        self._changes.append((torch._C._autograd._get_sequence_nr(), label))

    def _leave(self, *_: Any) -> None:
        self._label_new_nodes()
        self._running.pop()
        self._changes.append((torch._C._autograd._get_sequence_nr(), self.current))

    def _label_new_nodes(self) -> None:
        mode: Any = get_proxy_mode()
        for node in itertools.takewhile(lambda node: _ORIGIN not in node.meta, reversed(mode.tracer.graph.nodes)):
            node.meta |= {_ORIGIN: self.current, _IS_BACKWARD: self._is_backward}


def is_backward(node: fx.Node) -> bool:
    return bool(node.meta.get(_IS_BACKWARD))


def origin_of(node: fx.Node) -> str:
    return str(node.meta.get(_ORIGIN, _OUTSIDE))

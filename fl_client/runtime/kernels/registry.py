"""Kernels by op name, with what the optimiser needs to know about each.

A kernel is a plain function: inputs are positional, attributes are keywords, and it never changes
an input. It may also ask for these keywords:

- `out`: an array to write the result to.
- `run`: the `RunContext`.
- `site`: a key for state of the node's own.
- `origin`: how the plan names the node.
- `node_def`, `constant_text`: the node as serialized, and its constant string inputs.

If its return annotation is a tuple or list, it returns all its outputs as a sequence.
"""

import collections
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np

from fl_client.runtime.ir import Node

Function: TypeAlias = Callable[..., tuple[Any, ...]]
"""How a kernel receives a function of the plan."""
Condition: TypeAlias = Callable[[Mapping[str, Any]], bool]
_Implementation = TypeVar("_Implementation", bound=Callable[..., Any])

DATA: None = None
"""For `shaped_by`: the output's shape can depend on anything."""


@attrs.frozen(kw_only=True)
class Kernel:
    names: tuple[str, ...]
    function: Callable[..., Any]
    fresh: bool = False
    """Its outputs are new arrays, and it keeps no reference to an input."""
    stateful: bool = False
    shaped_by: tuple[int, ...] | None = DATA
    """The inputs whose values decide the outputs' shapes, beside the shapes of all inputs."""
    shape_only_inputs: Sequence[int] = ()
    """The inputs of which it reads only the shape and dtype."""
    overwrites: Sequence[int] = ()
    """The inputs that `out` may be."""
    loop_body: str | None = None
    """The attribute that holds a function whose outputs come back as its first inputs."""
    when: Condition | None = None
    attribute_names: frozenset[str] = frozenset()
    accepts_out: bool = False
    needs_context: bool = False
    returns_many: bool = False

    @property
    def name(self) -> str:
        return self.names[0]

    def may_overwrite(self, position: int) -> bool:
        return position in self.overwrites

    def inputs_that_decide_shapes(self, input_count: int) -> list[int] | None:
        if self.shaped_by is None:
            return None
        return [position % input_count for position in self.shaped_by if position < input_count]


KERNELS: dict[str, Kernel] = {}
"""By first name, which is the one that resolved graphs use."""
_CANDIDATES: dict[str, list[Kernel]] = collections.defaultdict(list)
EVERY_INPUT = range(1 << 30)


def find_kernel(op: str, attributes: Mapping[str, Any]) -> Kernel | None:
    return next((kernel for kernel in _CANDIDATES.get(op, ()) if kernel.when is None or kernel.when(attributes)), None)


def is_pure_op(op: str) -> bool:
    """Whether we have kernels for the op, and none of them has effects."""
    return op in _CANDIDATES and not any(kernel.stateful for kernel in _CANDIDATES[op])


def has_effects(node: Node) -> bool:
    """Whether the node must run, in its place, even if nothing reads its outputs."""
    return KERNELS[node.op].stateful


def computes(
    *names: str, shaped_by: Sequence[str | int] | None = (), **traits: Any
) -> Callable[[_Implementation], _Implementation]:
    """Registers a pure kernel that returns new arrays.

    `shaped_by` names the inputs whose values decide the outputs' shapes; -1 is the last input.
    """
    return _registrar(names, shaped_by, fresh=True, **traits)


def elementwise(*names: str, **traits: Any) -> Callable[[_Implementation], _Implementation]:
    """Like `computes`, for a kernel whose `out`, if it takes one, may be any of its inputs."""
    return computes(*names, overwrites=EVERY_INPUT, **traits)


def views(
    *names: str, shaped_by: Sequence[str | int] | None = (), **traits: Any
) -> Callable[[_Implementation], _Implementation]:
    """Registers a pure kernel whose outputs may share memory with its inputs."""
    return _registrar(names, shaped_by, **traits)


def acts(
    *names: str, shaped_by: Sequence[str | int] | None = DATA, **traits: Any
) -> Callable[[_Implementation], _Implementation]:
    """Registers a kernel that has side effects, depends on state, or calls functions that may."""
    return _registrar(names, shaped_by, stateful=True, **traits)


def _registrar(
    names: tuple[str, ...], shaped_by: Sequence[str | int] | None, more_attributes: Sequence[str] = (), **traits: Any
) -> Callable[[_Implementation], _Implementation]:
    """`more_attributes` names those that the kernel takes through `**`."""

    def register(function: _Implementation) -> _Implementation:
        inputs, keywords, returns_many = _interface(function)
        kernel = Kernel(
            names=names,
            function=function,
            shaped_by=None
            if shaped_by is None
            else tuple(inputs.index(i) if isinstance(i, str) else i for i in shaped_by),
            attribute_names=frozenset([*keywords, *more_attributes]) - {"out", "run"},
            accepts_out="out" in keywords,
            needs_context="run" in keywords,
            returns_many=returns_many,
            **traits,
        )
        assert kernel.name not in KERNELS, f"two kernels are called {kernel.name}"
        KERNELS[kernel.name] = kernel
        for name in names:
            _CANDIDATES[name].append(kernel)
        return function

    return register


def _interface(function: Callable[..., Any]) -> tuple[Sequence[str], Sequence[str], bool]:
    """The names of the inputs and of the keywords, and whether the result is a sequence."""
    if isinstance(function, np.ufunc):
        return (), ("out",), False
    function = getattr(function, "__wrapped__", function)
    code = function.__code__  # inspect.signature on every kernel would show in the start-up time
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    returns_many = typing.get_origin(function.__annotations__["return"]) in (tuple, list)
    return names[: code.co_argcount], names[code.co_argcount :], returns_many

"""Kernels by op name, with what the optimiser needs to know about each.

A kernel is a plain function that never changes an input. Its inputs are positional. It declares its keywords in
`takes`: attributes of its op, or any of these:

- `out`: an array to write the result to.
- `run`: the `RunContext`.
- `limits`: the run's `Limits`, for what it makes that is no array.
- `site`: a key for state of the node's own.
- `origin`: how the plan names the node.
- `node_def`, `constant_text`: the node as serialized, and its constant string inputs.

It returns its one output or, if it declares `returns_many`, a sequence of any number of them.
"""

import collections
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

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
    needs_limits: bool = False
    returns_many: bool = False

    @property
    def name(self) -> str:
        return self.names[0]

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
    names: tuple[str, ...], shaped_by: Sequence[str | int] | None, takes: Sequence[str] = (), **traits: Any
) -> Callable[[_Implementation], _Implementation]:
    def register(function: _Implementation) -> _Implementation:
        kernel = Kernel(
            names=names,
            function=function,
            shaped_by=None if shaped_by is None else tuple(_position(function, each) for each in shaped_by),
            attribute_names=frozenset(takes) - {"out", "run", "limits"},
            accepts_out="out" in takes,
            needs_context="run" in takes,
            needs_limits="limits" in takes,
            **traits,
        )
        assert kernel.name not in KERNELS, f"two kernels are called {kernel.name}"
        KERNELS[kernel.name] = kernel
        for name in names:
            _CANDIDATES[name].append(kernel)
        return function

    return register


def _position(function: Callable[..., Any], parameter: str | int) -> int:
    return parameter if isinstance(parameter, int) else list(inspect.signature(function).parameters).index(parameter)

"""The sizes that vary from batch to batch, and what the recorded step has assumed of them."""

import functools
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.torch.lowering import sizes
from fl_client.common.errors import InvalidArgumentError

_BATCH = "batch size"
_CHOOSERS_OF_KERNELS = ("conv", "meta_conv", "meta_convolution_backward")


class FreeSizes:
    def __init__(self, sample: Mapping[str, torch.Tensor], batch_size: int, lengths: Mapping[str, str]) -> None:
        self.environment = ShapeEnv(duck_shape=False, specialize_zero_one=False)
        self._batch_size = batch_size
        self._places: dict[Any, tuple[str, int]] = {}
        """For each of SymPy's symbols, a tensor of the batch and an axis that has its size."""
        self._names: dict[Any, str] = {}
        examples = {name: (max(sample[key].shape[1], 2), key) for key, name in lengths.items()}
        # Code that compares the batch's size with a length must not find them equal by chance.
        count = next(n for n in range(batch_size, 2**31) if all(n != length for length, _ in examples.values()))
        rows = self._new(_BATCH, count, next(iter(sample)), 0) if batch_size > 1 else 1
        columns = {name: self._new(name, length, key, 1) for name, (length, key) in examples.items()}
        self.shapes = {key: [rows, *tensor.shape[1:]] for key, tensor in sample.items()}
        for key, name in lengths.items():
            self.shapes[key][1] = columns[name]

    def _new(self, name: str, example: int, key: str, axis: int) -> Any:
        source = ConstantSource(f"size{len(self._places)}")
        symbol = self.environment.create_symbol(example, source, DimDynamic.DYNAMIC)
        self._places[symbol], self._names[symbol] = (key, axis), name
        return self.environment.create_symintnode(symbol, hint=example, source=source)

    def check(self) -> None:
        """Refuses a step that holds for only some of the batch's sizes, or for only one length."""
        for guard in self._guards():
            (symbol, *others), condition = guard.expr.free_symbols, guard.expr
            if not others and self._names[symbol] == _BATCH:
                fails = not all(condition.subs(symbol, count) for count in range(1, self._batch_size + 1))
                fix = "A last batch may be short: use x.size(0) in arithmetic only, or a batch size of 1"
            else:
                fails = condition.is_Equality and condition.lhs.is_Symbol and condition.rhs.is_Atom
                fix = "Give the input a fixed length, or use its length in arithmetic only"
            if fails:
                place = guard.sloc.framework_loc
                where = f", at line {place.lineno} of {place.filename}" if hasattr(place, "lineno") else ""
                raise InvalidArgumentError(f"The step holds only if {self._in_words(condition)}{where}. {fix}.")

    def measured(self, batch: Mapping[str, Symbol]) -> dict[Any, Symbol]:
        return {symbol: ops.dimension(batch[key], axis) for symbol, (key, axis) in self._places.items()}

    def checked(self, value: Symbol) -> Symbol:
        """`value`, but the run fails if a length is not as the step assumes."""
        lengths = {symbol for symbol, name in self._names.items() if name != _BATCH}
        if not (conditions := [guard.expr for guard in self._guards() if guard.expr.free_symbols & lengths]):
            return value
        message = f"The model needs {' and '.join(map(self._in_words, conditions))}. Pad or cut the examples"
        return ops.checked(value, functools.reduce(operator.and_, sizes.vector(conditions)), "wrong_length", message)

    def _guards(self) -> list[Any]:
        return [each for each in self.environment.guards if each.expr.free_symbols and not _is_about_storage(each)]

    def _in_words(self, condition: Any) -> str:
        named = condition.xreplace({symbol: type(symbol)(name) for symbol, name in self._names.items()})
        return f"{named.lhs} {named.rel_op} {named.rhs}" if named.is_Relational else str(named)


def _is_about_storage(guard: Any) -> bool:
    """Whether PyTorch only asked in order to choose strides or a kernel. A graph has neither."""
    place, condition = guard.sloc.framework_loc, guard.expr
    if not Path(getattr(place, "filename", "")).is_relative_to(Path(torch.__file__).parent):
        return False
    relation = getattr(condition, "rel_op", None)
    is_several = relation in (">=", ">") and (relation, condition.rhs) in ((">=", 2), (">", 1), (">", 0.0))
    return is_several or relation == "!=" or place.name in _CHOOSERS_OF_KERNELS

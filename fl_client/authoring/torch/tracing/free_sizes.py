"""The sizes that vary from batch to batch, and what the recorded step has assumed of them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.torch.lowering import sizes


class FreeSizes:
    def __init__(self, sample: Mapping[str, Tensor], batch_size: int, lengths: Mapping[str, str]) -> None:
        self.environment = ShapeEnv(duck_shape=False, specialize_zero_one=False)
        self._batch_size = batch_size
        self._places: dict[Any, tuple[str, int]] = {}
        """For each of SymPy's symbols, a tensor of the batch and an axis that has its size."""
        count = self._new(batch_size, next(iter(sample)), 0) if batch_size > 1 else 1
        named: dict[str, Any] = {}
        self.shapes = {key: [count, *tensor.shape[1:]] for key, tensor in sample.items()}
        for key, name in lengths.items():
            if name not in named:
                named[name] = self._new(max(sample[key].shape[1], 2), key, 1)
            self.shapes[key][1] = named[name]

    def _new(self, example: int, key: str, axis: int) -> Any:
        source = ConstantSource(f"size{len(self._places)}")
        symbol = self.environment.create_symbol(example, source, DimDynamic.DYNAMIC)
        self._places[symbol] = key, axis
        return self.environment.create_symintnode(symbol, hint=example, source=source)

    def measured(self, batch: Mapping[str, Symbol]) -> dict[Any, Symbol]:
        return {symbol: ops.dimension(batch[key], axis) for symbol, (key, axis) in self._places.items()}

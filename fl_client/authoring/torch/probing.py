"""Finds out what a module and a loss expect, by trying them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fl_client.common.errors import InvalidArgumentError

_UNBOUNDED = {"addmm", "mm", "bmm", "mv", "convolution", "embedding"}
_MOVES = {"clone", "_unsafe_view", "_to_copy"}


class Watch(TorchDispatchMode):  # type: ignore[misc]
    """Notes what the ops within it make."""

    def __init__(self) -> None:
        super().__init__()
        self.largest = 0
        self._makers: dict[int, str] = {}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__.removesuffix("_")
        if isinstance(result, torch.Tensor) and result.layout == torch.strided and not operator.is_view:
            self.largest = max(self.largest, result.numel())
            self._makers[_place(result)] = self.maker_of(args[0]) if name in _MOVES else name
        return result

    def maker_of(self, tensor: Any) -> str:
        """The op that computed its values."""
        return self._makers.get(_place(tensor), "")


def _place(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr()


def are_logits(output: Any, maker: str, class_axis: int | None) -> bool:
    """Or else probabilities. Without a class axis, each value stands alone."""
    if maker in _UNBOUNDED or not ((output >= 0) & (output <= 1)).all():
        return True
    if class_axis is not None:
        return not ((output.sum(class_axis) - 1).abs() < 1e-3).all()
    if maker in ("sigmoid", "_softmax"):
        return False
    raise InvalidArgumentError(
        "Cannot tell whether the module gives logits or probabilities. Say which: `from_logits=True` "
        "for logits, or `from_logits=False` for probabilities."
    )


def labels_for(loss: Callable[[Any, Any], Any], output: Any, shape: Sequence[int] | None, dtype: Any) -> Any:
    """A batch of labels that a user's loss takes: class numbers if it takes nothing else of their shape, or floats."""
    first = next((each for each in pytree.tree_leaves(output) if isinstance(each, torch.Tensor) and each.ndim), None)
    if first is None:
        raise InvalidArgumentError(
            "The module returns no batch for the loss. If it returns its loss, leave `loss=` out."
        )
    count, *sizes = first.shape
    floats = first.dtype if first.is_floating_point() else torch.float32

    def cost(labels: Any) -> int | None:
        with warnings.catch_warnings(action="error"), Watch() as watch:  # PyTorch's own losses warn if they broadcast
            try:
                loss(output, labels)
            except Exception:  # the user's code
                return None
        return watch.largest

    for each in [sizes[:-1], sizes[1:]] if shape is None else [shape]:
        classes = torch.zeros((count, *each), dtype=torch.int64)
        if dtype != "float32" and cost(classes) is not None and cost(classes.to(floats)) is None:
            return classes
    kind = torch.int64 if dtype == "int64" else floats
    choices = [torch.zeros((count, *each), dtype=kind) for each in ([sizes, sizes[:-1]] if shape is None else [shape])]
    # A column minus a row is no error, but a square.
    costs = [(found, at) for at, each in enumerate(choices) if (found := cost(each)) is not None]
    return choices[min(costs)[1] if costs else 0]

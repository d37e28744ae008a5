"""A model's outputs, and the arguments that say something about each of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from fl_client.authoring.output_names import named_tensors
from fl_client.common.errors import InvalidArgumentError


class Outputs:
    def __init__(self, model: Any, tensors: Any) -> None:
        """`tensors` is what the model returns: one, a list or a dict."""
        flat = keras.tree.flatten(tensors)
        self._structure = tensors
        self.specs = [None if each is None else tf.TensorSpec(each.shape, each.dtype) for each in flat]
        self.by_prediction_name = named_outputs(model, tensors)
        self.tensors = flat
        self.names: list[str] = sorted(tensors) if isinstance(tensors, Mapping) else getattr(model, "output_names", [])
        """Empty for a subclassed model that returns no dict."""

    def __len__(self) -> int:
        return len(self.specs)

    def each(self, value: Any, argument: str) -> list[Any]:
        """One entry for each output: from a list, a dict by name that may leave some out, or one value for all."""
        if len(self) > 1 and any(map(keras.tree.is_nested, _items(self._structure))):
            raise InvalidArgumentError("The model's outputs are nested. Return them as one list or dict.")
        if isinstance(value, Mapping):
            return self._by_name(value, argument)
        if not isinstance(value, list | tuple):
            return [value] * len(self)
        if len(value) != len(self):
            raise InvalidArgumentError(
                f"The model has {len(self)} output(s), but {argument} has {len(value)} item(s). "
                "Give one for each output, or give them by the outputs' names."
            )
        return list(value)

    def _by_name(self, values: Mapping[str, Any], argument: str) -> list[Any]:
        if not self.names and len(self) == len(values) == 1:
            return list(values.values())
        if len(set(self.names)) != len(self):
            raise InvalidArgumentError(
                f"The model's outputs have no names of their own. Return them as a dict, or give {argument} as a list."
            )
        if unknown := [name for name in values if name not in self.names]:
            raise InvalidArgumentError(
                f"The model has no output {unknown[0]!r}, which {argument} names. Use {', '.join(self.names)}."
            )
        return [values.get(name) for name in self.names]

    def pack(self, values: Sequence[Any]) -> Any:
        """An entry for each output, in the form that Keras pairs with what the model returns."""
        if len(self) == 1:
            return values[0]
        if isinstance(self._structure, Mapping):
            return dict(zip(self.names, values, strict=True))
        return keras.tree.pack_sequence_as(self._structure, values)


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, Mapping) else container


def named_outputs(model: Any, returned: Any) -> dict[str, Any]:
    """By the names that predictions have: a dict's keys, or for a list the layers' names if they differ."""
    names = getattr(model, "output_names", [])
    if isinstance(returned, list | tuple) and len(set(names)) == len(returned) == len(keras.tree.flatten(returned)):
        returned = dict(zip(names, returned, strict=True))
    return named_tensors(returned, lambda x: tf.is_tensor(x) or isinstance(x, keras.KerasTensor))


def declared_outputs(model: Any) -> Outputs:
    if not getattr(model, "inputs", None):
        raise InvalidArgumentError("The model declares no inputs. Start it with keras.Input, or give `preprocess=`.")
    return Outputs(model, getattr(model, "_functional", model).output)  # a Sequential model has no `output`

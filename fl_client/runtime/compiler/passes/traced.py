"""A value while its function is being traced."""

from typing import Any

import attrs

from fl_client.common.tensors import HANDLE
from fl_client.runtime.ir import Value, constant


@attrs.frozen(eq=False)
class Traced:
    value: Value
    """What is known for every call with these shapes."""
    actual: Any
    """What it is in this call, or a stand-in of the same shape."""

    @classmethod
    def of_constant(cls, actual: Any, dtype: Any = None) -> "Traced":
        value = constant(actual, dtype)
        return cls(value, value.constant)

    @property
    def is_constant(self) -> bool:
        return self.value.constant is not None

    @property
    def has_known_tensor_shape(self) -> bool:
        return self.value.shape is not None and self.value.dtype != HANDLE

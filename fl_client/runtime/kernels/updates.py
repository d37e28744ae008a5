"""Gradients that the compiler has merged with the update of their weights."""

from typing import Any

import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.convolution import filter_gradient
from fl_client.runtime.kernels.registry import computes
from fl_client.runtime.kernels.windows import WINDOW_ATTRIBUTES


@computes("_SubtractFilterGradient", overwrites=[0], takes=["out", *WINDOW_ATTRIBUTES])
def subtract_filter_gradient(
    filters: Tensor, x: Tensor, gradient: Tensor, *, out: Tensor | None = None, **window: Any
) -> Tensor:
    return np.subtract(filters, filter_gradient(x, np.array(filters.shape), gradient, **window), out=out)

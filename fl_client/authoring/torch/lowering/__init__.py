"""From ATen's ops to TensorFlow's. Importing this registers every lowering."""

from fl_client.authoring.torch.lowering import (  # noqa: F401
    convolution,
    indexing,
    normalization,
    pointwise,
    pooling,
    products,
    random,
    recurrence,
    reductions,
    shapes,
)

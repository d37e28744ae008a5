"""Our own kernels, grouped by subject. Importing a module registers its kernels."""

from fl_client.runtime.kernels import (  # noqa: F401
    activations,
    arithmetic,
    batching,
    checkpoint_io,
    control,
    convolution,
    datasets,
    fallbacks,
    fcp,
    hashing,
    indexing,
    iterators,
    linalg,
    lists,
    losses,
    normalization,
    parsing,
    pooling,
    ragged,
    random,
    reductions,
    resizing,
    searching,
    shapes,
    slicing,
    sparse,
    tables,
    text,
    variables,
)
from fl_client.runtime.kernels.registry import KERNELS, Function, Kernel, find_kernel, has_effects, is_pure_op

__all__ = ["KERNELS", "Function", "Kernel", "find_kernel", "has_effects", "is_pure_op"]

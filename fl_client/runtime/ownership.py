"""Who may overwrite an array.

A training loop updates its weights in place only if nothing else can see them. So a loop copies
its state once, donates it to the body, and the body returns arrays that are exclusive again.
Small arrays are not worth the copy, and are never treated as donated or exclusive.
"""

from typing import Any

import numpy as np

MIN_OWNED_SIZE = 1024


def exclusive_copy(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray and value.size >= MIN_OWNED_SIZE else value

"""The names of a model's classes, as a user gives them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fl_client.common.errors import InvalidArgumentError

Labels: TypeAlias = tuple[str, ...] | dict[str, tuple[str, ...]] | None
"""The classes of the only output, or those of several by the outputs' names."""


def as_names(given: Any) -> Any:
    """From `a,b` or a sequence. A class may be a number, which a store spells out for a feature of text."""
    if isinstance(given, str):
        return tuple(name.strip() for name in given.split(","))
    if isinstance(given, np.ndarray) and given.ndim == 1:
        given = given.tolist()
    if isinstance(given, list | tuple | range):
        return tuple(str(name) if isinstance(name, int) else name for name in given)
    return given


def are_distinct(names: Any, least: int) -> bool:
    are_names = isinstance(names, tuple) and all(isinstance(name, str) and name for name in names)
    return are_names and least <= len(names) == len(set(names))


def as_labels(given: Any) -> Labels:
    def classes(each: Any) -> tuple[str, ...]:
        if not are_distinct(names := as_names(each), 2):
            raise InvalidArgumentError(f"`labels=` must be 2 or more names, each given once, not {names!r}.")
        return names

    if isinstance(given, Mapping):
        return {output: classes(each) for output, each in given.items()}
    return None if given is None else classes(given)


def by_output(labels: Labels, outputs: Sequence[str]) -> list[tuple[str, ...] | None]:
    """An entry for each of the named outputs."""
    if labels is None or (isinstance(labels, tuple) and len(outputs) == 1):
        return [labels] * len(outputs)
    if isinstance(labels, tuple) or not labels.keys() <= set(outputs):
        fix = f"Give them by output, as in `labels={{OUTPUT: 'A,B'}}`, for any of: {', '.join(outputs)}."
        if len(outputs) == 1:
            fix = "It has only one, so give just the classes."
        raise InvalidArgumentError(f"The classes do not match the model's outputs. {fix}")
    return [labels.get(name) for name in outputs]


class ClassNames:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        exact = [name.encode() for name in names]
        plain = [name.strip().lower() for name in exact]
        self.is_lenient = len(set(plain)) == len(plain)
        """Whether ASCII case and surrounding spaces are ignored, as they are unless they tell two classes apart."""
        self.spellings = plain if self.is_lenient else exact

    def number_of(self, label: bytes) -> int:
        if (spelling := label.strip().lower() if self.is_lenient else label) not in self.spellings:
            raise ValueError("a label is none of the plan's")
        return self.spellings.index(spelling)

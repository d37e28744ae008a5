"""Which feature gets a file and which its class, and what a class's folder stands for."""

import re
from collections.abc import Sequence
from typing import Any

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.tensors import STRING
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables.columns import expectations, loose, size_of

_LABEL_NAME = re.compile(r"(.*[/_.])?(y|labels?|class(es)?|targets?|category)([/_.](id|index|name))?", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,9}")


@attrs.frozen
class Roles:
    content: FeatureSpec | None
    label: FeatureSpec | None

    @classmethod
    def among(cls, features: Sequence[FeatureSpec], label_name: str | None, origin: str) -> "Roles":
        """Any other feature keeps its default."""
        label = _label(features, label_name, origin)
        others = [each for each in features if each is not label]
        able = [each for each in others if each.dtype == STRING or size_of(each) != 1]
        able = [each for each in able if each.required] or able
        content = able[0] if len(able) == 1 else None
        is_fed = not any(each.required for each in others if each is not content)
        is_autoencoder = content and label and label.dtype != STRING and label.shape == content.shape != ()
        if len(able) > 1 or not is_fed or is_autoencoder or (label and len(label.shape) > 1 and size_of(label) != 1):
            raise ExampleIteratorError(
                f"{origin} has only a file and a class for each example, but the plan reads "
                f"{', '.join(expectations([each]) for each in features)}. "
                "If one of them is the class, name it in the option label. Otherwise give the examples as a table."
            )
        return cls(content, label)


def _label(features: Sequence[FeatureSpec], name: str | None, origin: str) -> FeatureSpec | None:
    if name is not None and features:
        if found := [each for each in features if each.name == name]:
            return found[0]
        raise ExampleIteratorError(f"The plan reads no feature {name!r}. Correct the option label of {origin}.")
    named = [each for each in features if _LABEL_NAME.fullmatch(each.name)]
    # One that has a default may be anything, such as a weight.
    single = [each for each in features if size_of(each) == 1 and each.required]
    numbers = [each for each in single if each.dtype != STRING]
    has_array = any(each.dtype != STRING and size_of(each) != 1 for each in features)
    return next((found[0] for found in (named, single if has_array else numbers) if len(found) == 1), None)


class Classes:
    """Gives the label for a file from the folders that it is in."""

    def __init__(self, feature: FeatureSpec, listed: Sequence[str], origin: str) -> None:
        self._feature, self._listed, self._origin = feature, listed, origin
        self._numbers = {loose(name): number for number, name in enumerate(listed)}

    def label_of(self, folders: Sequence[str]) -> Any:
        """`folders` lead from the source to the file. Raises where the class is in doubt: no such file is skipped."""
        if not folders:
            raise ExampleIteratorError(
                f"{self._origin} has a file outside the classes' subfolders, and the plan reads "
                f"{expectations([self._feature])}. Move it into one, or give the folder that holds the subfolders."
            )
        if self._feature.dtype == STRING:
            name = self._listed[self._listed_number(folders)] if self._listed else folders[0]
            return name.encode(errors="surrogateescape")
        number = self._listed_number(folders) if self._listed else self._own_number(folders)
        if (size := size_of(self._feature)) in (1, None):
            return number
        assert size is not None
        if number >= size or len(self._listed) not in (0, size):
            raise ExampleIteratorError(
                f"The plan reads {expectations([self._feature])}, with a place for each class, "
                f"but {self._origin} has another number of classes. Correct the option classes."
            )
        return [int(place == number) for place in range(size)]

    def _listed_number(self, folders: Sequence[str]) -> int:
        numbers = {self._numbers[name] for name in map(loose, folders) if name in self._numbers}
        if len(numbers) != 1:
            problem = "one class's subfolder inside another's" if numbers else "a subfolder that is not listed"
            raise ExampleIteratorError(f"{self._origin} has {problem}. Move it, or correct the option classes.")
        return numbers.pop()

    def _own_number(self, folders: Sequence[str]) -> int:
        """Counting the subfolders would shift the numbers on a device that lacks one, and nothing would show it."""
        if len(folders) > 1 or not _NUMBER.fullmatch(folders[0]):
            raise ExampleIteratorError(
                f"The plan reads the class as a number, {expectations([self._feature])}, and a device may lack some "
                f"classes. List them all, in the model's order, as in '{self._origin}?classes=cat,dog', "
                "or name the subfolders 0, 1, 2..."
            )
        return int(folders[0])

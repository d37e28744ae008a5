"""Finds the columns that feed each feature."""

import collections
import functools
import logging
import math
import re
import unicodedata
from collections.abc import Sequence

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import describe
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables.bad_rows import Tally
from fl_client.stores.tables.rows import Header

_log = logging.getLogger(__name__)
_NUMBERED = re.compile(r"(.+)_(\d{1,9})", re.ASCII | re.DOTALL)


@attrs.frozen
class Feed:
    feature: FeatureSpec
    positions: Sequence[int]
    is_spread: bool
    """Whether each column holds one value, as `x_0`, `x_1`... do."""
    size: int | None = attrs.field(init=False, default=attrs.Factory(lambda self: size_of(self.feature), True))


def size_of(feature: FeatureSpec) -> int | None:
    return None if -1 in feature.shape else math.prod(feature.shape)


def expectations(features: Sequence[FeatureSpec]) -> str:
    """How messages describe features. A name that was read from a table stays out of them."""
    names = ("a feature" if feature.is_inferred else repr(feature.name) for feature in features)
    types = (describe(feature.dtype, feature.shape or None) for feature in features)
    return " or ".join(map("{} as {}".format, names, types))


@functools.lru_cache(4096)
def loose(name: str) -> str:
    """What is left of a name once letter case and spacing do not matter."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().strip().strip("\ufeff#").split())


def numbered_groups(names: Sequence[str]) -> dict[str, list[tuple[int, int]]]:
    """For each stem of names like `x_0`, the numbers and positions of its columns, in numeric order."""
    groups = collections.defaultdict(list)
    for position, name in enumerate(names):
        if match := _NUMBERED.fullmatch(name):
            groups[match[1]].append((int(match[2]), position))
    return {stem: sorted(group) for stem, group in groups.items()}


class Wanted:
    """The features to fill from a table, and the limits on its rows. None for the features wants every column."""

    def __init__(self, features: Sequence[FeatureSpec] | None, limits: Limits, tally: Tally | None = None) -> None:
        self.features, self.limits = features, limits
        self.tally = tally or Tally()
        """Where a reader reports the rows that it cannot read."""
        self.partition_names: Sequence[str] = ()
        """Columns that are added to those of the file that is being read, so that it need not have them."""
        self._names = {feature.name for feature in features or ()}
        self._loose_names = set(map(loose, self._names))
        self._warned: set[str] = set()
        self._opens_all = features is None or any(feature.is_inferred for feature in features)
        self._parents = {name[:at] for name in self._loose_names for at, char in enumerate(name) if char == "."}

    @property
    def has_dotted_names(self) -> bool:
        return self._opens_all or bool(self._parents)

    def opens(self, name: str) -> bool:
        """Whether an object in this column is to give a column for each member, under a name like `user.age`."""
        return self._opens_all or loose(name) in self._parents

    def count_in(self, names: Sequence[str]) -> int:
        """How many features a row of names has columns for, which tells a header from a title."""
        keys = list(map(loose, names))
        return len(self._loose_names & {*keys, *numbered_groups(keys)})

    def positions(self, header: Header) -> list[int]:
        if self.features is None:
            return list(range(len(header.names)))
        return sorted({position for feed in self.feeds(header) for position in feed.positions})

    def feeds(self, header: Header) -> list[Feed]:
        """One for each feature that has columns. Raises if a required one has none."""
        keys = list(map(loose, header.names))
        groups = numbered_groups(keys)
        feeds, absent = [], []
        for feature in self.features or ():
            key = loose(feature.name)
            whole = [position for position, name in enumerate(header.names) if name.strip() == feature.name] or [
                position
                for position, name in enumerate(keys)
                if name == key and header.names[position].strip() not in self._names
            ]
            parts = [part for part in groups.get(key, ()) if keys[part[1]] not in self._loose_names]
            if whole and size_of(feature) == 1:
                parts = []
            if whole or parts:
                feeds.append(_feed(feature, header, whole, parts))
            else:
                absent.append(feature)
        elsewhere = set(map(loose, self.partition_names))
        lacking = [feature for feature in absent if loose(feature.name) not in elsewhere]
        self._report(lacking, header, has_others=bool(feeds) or len(lacking) < len(absent))
        return feeds

    def _report(self, absent: Sequence[FeatureSpec], header: Header, *, has_others: bool) -> None:
        is_whole_table = header.first_row is None
        lacking = [feature for feature in absent if feature.required or (is_whole_table and not has_others)]
        if lacking:
            raise missing_columns(header, lacking)
        for feature in absent if is_whole_table else ():
            if feature.name not in self._warned and not feature.is_inferred:
                self._warned.add(feature.name)
                _log.warning("%s has no column %r, so the plan's default is used.", header.origin, feature.name)


def missing_columns(header: Header, features: Sequence[FeatureSpec]) -> ExampleIteratorError:
    sizes = ((each.name, math.prod(each.shape)) for each in features if each.layout == "fixed" and not each.is_inferred)
    spreads = (f"; {name!r} may also be spread over {name}_0 to {name}_{size - 1}" for name, size in sizes if size > 1)
    return ExampleIteratorError(
        f"{header.place(header.first_row)} has no column for {expectations(features)}, which the plan reads. "
        f"Rename one of its {len(header.names):,} column(s), or add one{next(spreads, '')}."
    )


def _feed(feature: FeatureSpec, header: Header, whole: Sequence[int], parts: Sequence[tuple[int, int]]) -> Feed:
    def refusal(problem: str) -> ExampleIteratorError:
        place = header.place(header.first_row)
        return ExampleIteratorError(f"{place} cannot give {expectations([feature])}: {problem}. Fix the columns.")

    numbers, positions = [number for number, _ in parts], [position for _, position in parts]
    if len(whole) > 1 or (whole and parts) or len(set(numbers)) < len(numbers):
        rivals = [*whole, *positions[:1]] if whole else [at for number, at in parts if numbers.count(number) > 1]
        raise refusal(f"columns {rivals[0] + 1} and {rivals[1] + 1} could each be it")
    if whole:
        return Feed(feature, whole, is_spread=False)
    size = size_of(feature)
    # Columns may count from 1, but only where their number shows that none is lost.
    first = 1 if numbers[0] == 1 and len(numbers) == size else 0
    for expected, number in enumerate(numbers, first):
        if number != expected:
            raise refusal(f"its numbered columns lack number {expected}")
    if size not in (None, len(numbers)):
        raise refusal(f"it has {len(numbers)} numbered columns")
    return Feed(feature, positions, is_spread=True)

"""A grouped query's rows, and the bounds on what one device adds. The device and the server apply the same ones.

FCP's vectors have neither NULL nor a type for "any number", so a column may have companions. All of them can be
grouped or summed as they are.
"""

import collections
import functools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import STRING, Tensor
from fl_client.proto.plan_pb2 import GroupSpec

KIND, REAL, PRESENT = "/kind", "/real", "/present"
"""The companions: how a key compares, a sum that is no integer, and whether a sum is other than NULL."""
NULL, BINARY, NOCASE, RTRIM = range(4)
DEVICES = "devices"
MOST_GROUPS = 100_000
LONGEST_KEY = 1024
LARGEST_BOUND = 2.0**50
"""So that a thousand devices' values fit secure aggregation's 62 bits."""
_SMALLEST_BOUND = 1e-100
_STEP_BITS = 30

Key: TypeAlias = tuple[Any, ...]
Number: TypeAlias = int | float
Groups: TypeAlias = dict[Key, list[Number | None]]
"""The sums of each group. None is NULL."""


class UnfitGroupsError(Exception):
    """Says what is wrong with a device's rows, never what they hold."""


def plus(a: Number | None, b: Number | None) -> Number | None:
    """As SQL's sum adds, except that integers cannot overflow."""
    return b if a is None else a if b is None else a + b


@attrs.frozen(slots=False)
class Grouping:
    spec: GroupSpec

    def __attrs_post_init__(self) -> None:
        spec = self.spec
        bounds = [each.max_value for each in spec.sums]
        checks = {
            "no sums": bool(spec.sums),
            "lists of keys of different lengths": len({len(x.texts or x.integers) for x in spec.keys}) <= 1,
            "too many keys": all(len(x.texts or x.integers) <= MOST_GROUPS for x in spec.keys),
            "a bound on groups that is out of range": 0 <= spec.max_groups <= MOST_GROUPS,
            "a max_value out of range": all(not x or _SMALLEST_BOUND <= x <= LARGEST_BOUND for x in bounds),
            "secure aggregation without known keys and bounds": not spec.is_secure or (self.known and all(bounds)),
            "noise without bounds": not spec.epsilon or (spec.max_groups and all(bounds)),
            "an epsilon or a delta out of range": not spec.epsilon or (0 < spec.epsilon < 1e6 and 0 < spec.delta < 1),
            "a negative period": spec.period_seconds >= 0,
        }
        if problem := next((name for name, is_sound in checks.items() if not is_sound), None):
            raise InvalidArgumentError(f"The plan's grouped query has {problem}. Rebuild it, or tell its author.")

    @functools.cached_property
    def known(self) -> list[Key]:
        """The keys that were listed beforehand. A query without keys has its one group."""
        columns: list[Sequence[Any]] = [key.texts or key.integers for key in self.spec.keys]
        return list(zip(*columns, strict=False)) if columns else [()]

    @functools.cached_property
    def _known_by_loosest(self) -> dict[Key, list[Key]]:
        found = collections.defaultdict(list)
        for key in self.known:
            found[_loosest(key)].append(key)
        return found

    @functools.cached_property
    def steps(self) -> list[float]:
        """For noise and secure aggregation, a sum counts in whole steps. Without noise, integers stay exact."""
        steps = [2.0 ** (math.frexp(each.max_value)[1] - _STEP_BITS) for each in self.spec.sums]
        return steps if self.spec.epsilon else [min(step, 1.0) for step in steps]

    @functools.cached_property
    def most_steps(self) -> list[int]:
        return [int(each.max_value / step) for each, step in zip(self.spec.sums, self.steps, strict=True)]

    def in_steps(self, sums: Sequence[Number | None]) -> list[int]:
        columns = zip(sums, self.steps, self.most_steps, strict=True)
        return [max(-most, min(round((value or 0) / step), most)) for value, step, most in columns]

    def read(self, tensors: Mapping[str, Tensor]) -> Groups:
        """One device's groups, each once and within the bounds. It takes vectors of the plan's own types."""
        spec = self.spec
        shapes = {tensor.shape for tensor in tensors.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise UnfitGroupsError("its columns are not vectors of one length")

        def column(name: str, default: int) -> list[Any]:
            return tensors[name].tolist() if name in tensors else [default] * shape[0]

        def rows(columns: list[list[Any]]) -> list[Key]:
            return list(zip(*columns, strict=True)) if columns else [()] * shape[0]

        kinds = [column(key.name + KIND, BINARY) for key in spec.keys]
        keys = [list(map(_folded, column(key.name, 0), own)) for key, own in zip(spec.keys, kinds, strict=True)]
        sums = [
            list(map(_number, column(x.name, 0), column(x.name + REAL, 0), column(x.name + PRESENT, 1)))
            for x in spec.sums
        ]
        groups: Groups = {}
        for found, kind, values in zip(rows(keys), rows(kinds), rows(sums), strict=True):
            if (key := self._admitted(found, kind)) is not None:
                groups[key] = list(map(plus, groups[key], values)) if key in groups else list(values)
        return self._bounded(groups)

    def _admitted(self, key: Key, kinds: Key) -> Key | None:
        """The key as the answer spells it, or None if its group is left out."""
        if self.known:
            candidates = self._known_by_loosest.get(_loosest(key), ())
            return next((each for each in candidates if tuple(map(_folded, each, kinds)) == key), None)
        if any(isinstance(part, bytes) and len(part) > LONGEST_KEY for part in key):
            if self.spec.max_groups:
                return None
            raise UnfitGroupsError(f"a key has more than {LONGEST_KEY:,} bytes. Shorten it in the SQL, with substr")
        return key

    def _bounded(self, groups: Groups) -> Groups:
        if len(groups) > (most := self.spec.max_groups or MOST_GROUPS):
            if not self.spec.max_groups:
                raise UnfitGroupsError(f"it has more than {most:,} groups. Build the query with `max_groups=`")
            groups = dict(random.SystemRandom().sample(list(groups.items()), most))
        for at, each in enumerate(self.spec.sums):
            for sums in groups.values() if each.max_value else ():
                if (value := sums[at]) is not None and abs(value) > each.max_value:
                    is_whole = each.is_integer or each.max_value.is_integer()
                    bound = int(each.max_value) if is_whole else each.max_value
                    sums[at] = bound if value > 0 else -bound
        return groups

    def sparse(self, groups: Groups, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What `read` takes, with the names and types of `like`."""
        columns: dict[str, list[Any]] = {}
        for at, key in enumerate(self.spec.keys):
            parts, blank = [each[at] for each in groups], b"" if like[key.name].dtype == STRING else 0
            columns[key.name] = [blank if part is None else part for part in parts]
            columns[key.name + KIND] = [NULL if part is None else BINARY for part in parts]
        for at, total in enumerate(self.spec.sums):
            values = [sums[at] for sums in groups.values()]
            reals = [isinstance(value, float) and total.name + REAL in like for value in values]
            columns[total.name] = [0 if is_real else x or 0 for x, is_real in zip(values, reals, strict=True)]
            columns[total.name + REAL] = [x if is_real else 0 for x, is_real in zip(values, reals, strict=True)]
            columns[total.name + PRESENT] = [value is not None for value in values]
        try:
            return {name: np.fromiter(columns[name], like[name].dtype) for name in columns if name in like}
        except OverflowError:
            raise UnfitGroupsError("a sum overflows its type") from None

    @property
    def largest_inputs(self) -> dict[str, int]:
        """Of each vector that `dense` gives."""
        largest = {DEVICES: 1}
        for each, most in zip(self.spec.sums, self.most_steps, strict=True):
            largest |= {each.name: 2 * most, each.name + PRESENT: 1}
        return largest

    def dense(self, groups: Groups) -> dict[str, Tensor]:
        """Vectors with a place for each known key. Sums are in steps, and shifted so that none is negative."""
        absent: list[Number | None] = [None] * len(self.spec.sums)
        rows = [groups.get(key, absent) for key in self.known]
        steps = np.array(list(map(self.in_steps, rows)), np.int64) + self.most_steps
        vectors = {DEVICES: np.array([key in groups for key in self.known], np.int64)}
        for at, each in enumerate(self.spec.sums):
            vectors[each.name] = steps[:, at].copy()
            vectors[each.name + PRESENT] = np.array([row[at] is not None for row in rows], np.int64)
        return vectors


def _number(value: Number, real: float, is_present: int) -> Number | None:
    return None if not is_present else value + real if real else value


def _folded(part: Any, kind: int) -> Any:
    """The one spelling of all that SQLite's collation takes for equal."""
    if kind == NULL:
        return None
    if not isinstance(part, bytes):
        return part
    return part.lower() if kind == NOCASE else part.rstrip(b" ") if kind == RTRIM else part


def _loosest(key: Key) -> Key:
    return tuple(part.lower().rstrip(b" ") if isinstance(part, bytes) else part for part in key)


def shown(part: Any) -> Any:
    """A part of a key, as an answer has it."""
    return part.decode(errors="backslashreplace") if isinstance(part, bytes) else part


def in_order(key: Key) -> list[tuple[bool, Any]]:
    """A sort key, by which NULL comes first."""
    return [(part is not None, part) for part in key]

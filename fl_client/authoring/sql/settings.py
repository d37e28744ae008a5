"""What `build_query` is asked for, checked, and as the plan states it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
from attrs.validators import optional

from fl_client.authoring.sql.keys import read_keys
from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.plan import groups
from fl_client.proto.plan_pb2 import GroupSpec

DEFAULT_DELTA = 1e-6
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def typed_columns(given: str | Sequence[str], option: str, types: Sequence[str]) -> dict[str, str]:
    """From `NAME` or `NAME:TYPE`. The first of `types` is the default."""
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        raise InvalidArgumentError(f"{option} takes the names of columns.")
    columns: dict[str, str] = {}
    for text in (part for each in given for part in each.split(",")):
        name, _, kind = (part.strip() for part in text.partition(":"))
        if not name or "/" in name or name in columns or (kind or types[0]).lower() not in types:
            raise InvalidArgumentError(
                f"{option} takes each column once, as NAME or NAME:TYPE, not {text!r}. "
                f"A name has no /, and the types are {', '.join(types)}."
            )
        columns[name] = kind.lower() or types[0]
    return columns


def _seconds(period: Any) -> Any:
    found = re.fullmatch(r"(\d{1,10}) ?([smhdw]?)", period.lower()) if isinstance(period, str) else None
    return int(found[1]) * _UNITS[found[2]] if found else period


_period = validators.must_be("whole seconds, or such as 12h, 1d or 1w", lambda x: isinstance(x, int) and 0 < x < 2**31)
_bounds = validators.must_be(
    "a number from 1e-9 to 1e15 for each name",
    lambda x: isinstance(x, Mapping) and all(isinstance(b, int | float) and 1e-9 <= b <= 1e15 for b in x.values()),
)


@attrs.frozen(kw_only=True)
class Settings:
    group_by: dict[str, str]
    sums: dict[str, str]
    min_devices: int = attrs.field(validator=validators.whole_number(1, 2**31 - 1))
    max_groups: int | None = attrs.field(validator=optional(validators.whole_number(1, groups.MOST_GROUPS)))
    max_values: Mapping[str, float] = attrs.field(validator=_bounds)
    epsilon: float | None = attrs.field(
        validator=optional(validators.number("a number from 0.001 to 1,000", lambda x: 1e-3 <= x <= 1e3))
    )
    delta: float = attrs.field(validator=validators.number("a number from 1e-100 to 0.1", lambda x: 1e-100 <= x <= 0.1))
    keys: Any
    secure_aggregation: bool
    period: int | None = attrs.field(converter=_seconds, validator=optional(_period))

    def __attrs_post_init__(self) -> None:
        if not self.sums:
            raise InvalidArgumentError("Name a column to add up: `sums=NAME`. To count rows, select count(*) AS n.")
        taken = ["round", groups.DEVICES, *(f"{name}_error".lower() for name in (groups.DEVICES, *self.sums))]
        for name in (*self.group_by, *self.sums):
            if name.lower() in taken:
                raise InvalidArgumentError(f"The answer has another column named {name!r}. Rename this one with AS.")
            taken.append(name.lower())
        if unknown := [name for name in self.max_values if name not in self.sums]:
            raise InvalidArgumentError(f"`max_values=` names {unknown[0]!r}, which is not in `sums=`. Correct it.")
        if self.delta != DEFAULT_DELTA and self.epsilon is None:
            raise InvalidArgumentError("`delta=` needs `epsilon=`.")
        option = "`epsilon=`" if self.epsilon else "`secure_aggregation=`" if self.secure_aggregation else None
        if option and (unbounded := [name for name in self.sums if name not in self.max_values]):
            example = ", ".join(f"{name!r}: NUMBER" for name in unbounded)
            raise InvalidArgumentError(
                f"{option} needs the most that one device adds to a group's sum: `max_values={{{example}}}`."
            )
        if self.epsilon and self.group_by and not self.max_groups:
            raise InvalidArgumentError("`epsilon=` needs the most groups that one device adds to: `max_groups=N`.")
        if self.secure_aggregation and self.group_by and self.keys is None:
            raise InvalidArgumentError("`secure_aggregation=` sums vectors of one length, so it needs `keys=FILE`.")

    def spec(self) -> GroupSpec:
        known = [] if self.keys is None else read_keys(self.keys, self.group_by)
        spec = GroupSpec(
            min_devices=self.min_devices,
            epsilon=self.epsilon,
            delta=self.epsilon and self.delta,
            is_secure=bool(self.secure_aggregation),
            period_seconds=self.period,
        )
        if self.max_groups or self.epsilon:  # a bound above the number of groups would only add noise
            possible = (len(known) or groups.MOST_GROUPS) if self.group_by else 1
            spec.max_groups = min(self.max_groups or 1, possible)
        for at, (name, kind) in enumerate(self.group_by.items()):
            column = spec.keys.add(name=name)
            (column.integers if kind == "integer" else column.texts).extend(key[at] for key in known)
        for name, kind in self.sums.items():
            spec.sums.add(name=name, max_value=self.max_values.get(name), is_integer=kind == "integer")
        return spec

"""How to read a file, where its content does not say."""

import contextlib
import math
import re
import threading
from typing import Any

import attrs
from attrs import validators

from fl_client.stores.tables.bad_rows import BadRowPolicy
from fl_client.stores.tables.columns import loose

_DEFAULT_BAD_SHARE = 0.1


def _names(names: Any) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip())


def _character(text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


def _number(given: Any) -> float | None:
    """NaN for what is no number, which the option's validator refuses by name."""
    with contextlib.suppress(ValueError, TypeError):
        return None if given is None else float(given)
    return math.nan


_NO_QUOTE = validators.not_(validators.in_(('"', "\r", "\n")), msg="'delimiter' cannot be a quote or a line end")
_SEPARATOR: Any = validators.and_(validators.min_len(1), validators.max_len(1), _NO_QUOTE)


@attrs.frozen(kw_only=True)
class Options:
    table: str | None = None
    query: str | None = attrs.field(default=None)
    expose: tuple[str, ...] = attrs.field(default=(), converter=_names)
    text: tuple[str, ...] = attrs.field(default=(), converter=_names)
    delimiter: str | None = attrs.field(default=None, converter=_character, validator=validators.optional(_SEPARATOR))
    decimal: str | None = attrs.field(default=None, validator=validators.optional(validators.in_((".", ","))))
    encoding: str | None = attrs.field(default=None)
    bad_rows: str | None = attrs.field(default=None, validator=validators.optional(validators.in_(("fail", "skip"))))
    max_bad_share: float | None = attrs.field(default=None, converter=_number)
    classes: tuple[str, ...] = attrs.field(default=(), converter=_names)
    label: str | None = None
    scale: float | None = attrs.field(default=None, converter=_number)

    @query.validator
    def _excludes_table(self, _: object, query: str | None) -> None:
        if query is not None and self.table is not None:
            raise ValueError("give either a table or a query, not both")

    @encoding.validator
    def _is_text_encoding(self, _: object, encoding: str | None) -> None:
        "".encode(encoding or "utf-8")

    @max_bad_share.validator
    def _is_share(self, _: object, share: float | None) -> None:
        if share is not None and not 0 <= share <= 1:
            raise ValueError("'max_bad_share' must be a number from 0 to 1, such as 0.25")
        if share is not None and self.bad_rows != "skip":
            raise ValueError("'max_bad_share' needs bad_rows=skip")

    @classes.validator
    def _are_distinct(self, _: object, classes: tuple[str, ...]) -> None:
        if len(set(map(loose, classes))) < len(classes):
            raise ValueError("'classes' names a class twice")

    @scale.validator
    def _is_positive(self, _: object, scale: float | None) -> None:
        if scale is not None and not 0 < scale < math.inf:
            raise ValueError("'scale' must be a positive number, such as 255")

    def given(self) -> list[str]:
        """The names of those that are set."""
        return [name for name, value in attrs.asdict(self).items() if value not in (None, "", (), [])]

    def bad_row_policy(self, source: str, stop: threading.Event) -> BadRowPolicy:
        share = _DEFAULT_BAD_SHARE if self.max_bad_share is None else self.max_bad_share
        return BadRowPolicy(source, share if self.bad_rows == "skip" else None, stop)


_OPTION = f"({'|'.join(attrs.fields_dict(Options))})="


def split_options(source: str) -> tuple[str, dict[str, Any]]:
    """Splits `PATH?name=value&name=value`. Only a known name starts an option, so nothing needs escaping."""
    start = re.search(rf"\?{_OPTION}", source)
    if start is None:
        return source, {}
    _, *parts = re.split(rf"(?:^\?|&){_OPTION}", source[start.start() :])
    return source[: start.start()], dict(zip(parts[::2], parts[1::2], strict=True))

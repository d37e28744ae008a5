"""How to read a file, where its content does not say."""

import codecs
import re
from typing import Any

import attrs

from fl_client.common.errors import InvalidArgumentError


def _names(names: Any) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip())


def _character(text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


@attrs.frozen(kw_only=True)
class Options:
    table: str | None = None
    query: str | None = None
    expose: tuple[str, ...] = attrs.field(default=(), converter=_names)
    delimiter: str | None = attrs.field(default=None, converter=_character)
    decimal: str | None = None
    encoding: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.table is not None and self.query is not None:
            raise InvalidArgumentError("Give a store either a table or a query, not both.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InvalidArgumentError(f"delimiter must be one character, or 'tab', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise InvalidArgumentError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InvalidArgumentError(f"There is no text encoding {self.encoding!r}. Try one like cp1251.") from None


_OPTION = f"({'|'.join(attrs.fields_dict(Options))})="


def split_options(source: str) -> tuple[str, dict[str, Any]]:
    """Splits `PATH?name=value&name=value`. Only a known name starts an option, so nothing needs escaping."""
    start = re.search(rf"\?{_OPTION}", source)
    if start is None:
        return source, {}
    _, *parts = re.split(rf"(?:^\?|&){_OPTION}", source[start.start() :])
    return source[: start.start()], dict(zip(parts[::2], parts[1::2], strict=True))

"""How to read a file, where its content does not say."""

import re
from typing import Any

import attrs
from attrs import validators


def _names(names: Any) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip())


def _character(text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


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

    @query.validator
    def _excludes_table(self, _: object, query: str | None) -> None:
        if query is not None and self.table is not None:
            raise ValueError("give either a table or a query, not both")

    @encoding.validator
    def _is_text_encoding(self, _: object, encoding: str | None) -> None:
        "".encode(encoding or "utf-8")


_OPTION = f"({'|'.join(attrs.fields_dict(Options))})="


def split_options(source: str) -> tuple[str, dict[str, Any]]:
    """Splits `PATH?name=value&name=value`. Only a known name starts an option, so nothing needs escaping."""
    start = re.search(rf"\?{_OPTION}", source)
    if start is None:
        return source, {}
    _, *parts = re.split(rf"(?:^\?|&){_OPTION}", source[start.start() :])
    return source[: start.start()], dict(zip(parts[::2], parts[1::2], strict=True))

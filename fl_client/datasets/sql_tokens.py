"""SQL, split as SQLite splits it, for what must be known of a query before there is a schema to compile it on."""

import itertools
import re
from collections.abc import Iterator, Sequence

_BLANK = r"[ \t\n\f\r\ufeff]+|--[^\n]*|/\*.*?(?:\*/|\Z)"
_LETTER = r"A-Za-z_\x80-\U0010ffff"
_LITERAL = rf"[xX]?(?:'[^']*')+|(?:0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![{_LETTER}])"
NAME = rf'(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]|[{_LETTER}][{_LETTER}0-9$]*'
_OPERATOR = r"->>?|\|\||<<|>>|<>|[<>=!]=|[-+*/%<>=|&~(),;.]"
_PARAMETER = rf":(?:since|until)(?![{_LETTER}0-9$(:])"
TOKEN = re.compile(f"{_BLANK}|({_LITERAL}|{NAME}|{_OPERATOR}|{_PARAMETER})|(.)", re.DOTALL)
"""The last group takes what no query that runs can have, such as another parameter."""
_AFTER_THE_COLUMNS = ("from", "where", "group", "having", "order", "limit")


def without_subqueries(tokens: Sequence[str]) -> Iterator[str]:
    """Each is emptied. What it aggregates says nothing about the query around it."""
    depth = 0
    for token, following in itertools.pairwise([*tokens, ""]):
        if depth:
            depth += {"(": 1, ")": -1}.get(token, 0)
        elif token == "(" and following.lower() in ("select", "with", "values"):
            depth = 1
            yield "(SELECT NULL)"
        else:
            yield token


def result_columns(select: Sequence[str]) -> list[str]:
    """The tokens from SELECT to the next clause, without the tables that qualify names."""
    columns: list[str] = []
    depth = 0
    for token in itertools.dropwhile(lambda token: token.lower() != "select", select):
        depth += {"(": 1, ")": -1}.get(token, 0)
        if not depth and token.lower() in _AFTER_THE_COLUMNS:
            break
        if token == "." and columns:
            columns.pop()
        else:
            columns.append(token)
    return columns

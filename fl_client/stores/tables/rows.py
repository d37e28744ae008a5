"""What a reader of tables yields."""

from collections.abc import Generator, Sequence
from typing import Any, TypeAlias

import attrs

from fl_client.stores.tables.notation import Notation


@attrs.frozen(eq=False)
class Header:
    origin: str
    """How messages name the table, such as by its file."""
    names: Sequence[str]
    notation: Notation = attrs.Factory(Notation)
    first_row: int | None = None
    """Set where each row has columns of its own, as in JSON."""

    def place(self, row: int | None) -> str:
        return self.origin if row is None else f"{self.origin}, row {row}"


Rows: TypeAlias = Generator[tuple[Header, int, Sequence[Any]], None, None]
"""Each row's header, its number as the user would count, and its cells. Unwanted cells may be None."""

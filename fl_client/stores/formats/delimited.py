"""CSV and TSV, as spreadsheets and scripts save them."""

import collections
import contextlib
import decimal
import functools
import importlib.util
import io
import itertools
import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import IO, Any

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING
from fl_client.stores.formats.failures import check_size
from fl_client.stores.formats.stream import Readable, Stream
from fl_client.stores.formats.text import open_text
from fl_client.stores.options import Options
from fl_client.stores.tables.bad_rows import Tally
from fl_client.stores.tables.columns import Wanted, expectations
from fl_client.stores.tables.notation import BadCellError, Notation, decimal_mark_in
from fl_client.stores.tables.rows import Header, Rows

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_SAMPLE_ROWS = 40
_SAMPLE_CHARACTERS = 1 << 20
_SUMMED_COLUMNS = 3
_MOST_ROUNDING = 0.01
"""As a share of a total. In a long column, the terms' rounding alone would let any number pass for their sum."""
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)
_NUMERIC = re.compile(r"\s*[\[+-]*[\d.,]*\d[\d.,eE+\s\]-]*")


@functools.cache
def _csv() -> Any:
    """A private copy of the csv module, whose limit on a cell's size we can raise without raising the host's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


@attrs.frozen
class _Layout:
    delimiter: str
    names: list[str]
    row: int
    """The header's, from 1."""
    line_count: int
    """Up to the header's end."""
    below: Sequence[list[str]]
    is_spaced: bool
    """Whether a space follows each delimiter."""

    @property
    def has_data_for_names(self) -> bool:
        return any(map(_NUMERIC.fullmatch, self.names))

    @property
    def is_surely_header(self) -> bool:
        return not self.has_data_for_names and any(_NUMERIC.fullmatch(cell) for row in self.below for cell in row)


def read(path: Readable, options: Options, wanted: Wanted) -> Rows:
    layout = _find_layout(path, options, wanted)
    body = functools.partial(_body, path, options.encoding, layout, wanted.limits)
    unreported = Tally(wanted.tally.policy)  # for the passes that only look
    header = Header(str(path), layout.names)
    positions = used = wanted.positions(header)
    if wanted.features is not None:
        positions = [at for feed in wanted.feeds(header) if feed.feature.dtype != STRING for at in feed.positions]

    def find_mark() -> str | None:
        with contextlib.closing(body(unreported)) as rows:
            return options.decimal or decimal_mark_in(row[position] for _, row in rows for position in positions)

    # Semicolons are what spreadsheets use where the comma marks decimals, so there the point is no safe guess.
    header = attrs.evolve(header, notation=Notation(find_mark, None if layout.delimiter == ";" else "."))
    with contextlib.closing(body(wanted.tally)) as rows:
        number, row = 0, [""]
        for number, row in rows:
            yield header, number, row
    label = next((position for position, cell in enumerate(row) if _TOTAL.fullmatch(cell)), None)
    # Where a plan reads that cell, or it is declared text, "total" may be a word like any other: the numbers decide.
    if wanted.features is None:
        used = [at for at, name in enumerate(layout.names) if name.strip() in options.text]
    is_totals = label is not None and not _is_filled(row[:label]) and label not in used
    is_marked = label is not None or not row[0].strip()
    if not is_totals and (wanted.features is None or is_marked):
        above = (cells for at, cells in body(unreported) if at < number)
        is_totals = _adds_up(row, above, header.notation, may_be_rounded=is_marked)
    if is_totals:
        raise ExampleIteratorError(
            f"{path}, row {number} looks like a row of totals. Delete it or, if it is an example, move it up."
        )


def _adds_up(last: Sequence[str], above: Iterator[Sequence[str]], notation: Notation, *, may_be_rounded: bool) -> bool:
    """Whether the first numbers in the `last` row are the sums of their columns, of too many terms for chance."""

    def value(cell: str) -> float:
        try:
            return float(notation.plain(cell))
        except BadCellError:
            return 0

    def rounding(cell: str) -> float:
        """Half a unit of the last decimal place. Whole numbers count as exact."""
        exponent = decimal.Decimal(notation.plain(cell)).as_tuple().exponent
        return 10.0**exponent / 2 if isinstance(exponent, int) and exponent < 0 else 0

    def is_sum(at: int) -> bool:
        total = value(last[at])
        return math.isclose(sums[at], total, rel_tol=1e-6, abs_tol=min(slack[at], _MOST_ROUNDING * abs(total)))

    positions = [position for position, cell in enumerate(last) if value(cell)][:_SUMMED_COLUMNS]
    sums, term_count = dict.fromkeys(positions, 0.0), 0
    slack = dict.fromkeys(positions, 0.0)
    for row in above:
        for position in positions:
            if term := value(row[position]):
                sums[position] += term
                if may_be_rounded and math.isfinite(term):
                    slack[position] += rounding(row[position])
                term_count += 1
    is_enough = term_count > 2 * max(len(positions), 2)
    return is_enough and all(map(is_sum, positions))


def _body(
    path: Readable, encoding: str | None, layout: _Layout, limits: Limits, tally: Tally
) -> Generator[tuple[int, list[str]], None, None]:
    number, width, has_line_end = layout.row, len(layout.names), True
    # Many a whole file lacks its last line end. But in a log or a stream, the last cell may be cut and still parse.
    needs_line_end = tally.skips or isinstance(path, Stream)

    def lines_below_header(file: IO[str]) -> Iterator[str]:
        nonlocal has_line_end
        for line in itertools.islice(_lines(file, path, lambda: number, limits), layout.line_count, None):
            has_line_end = line.endswith("\n")
            yield line

    with open_text(path, encoding, tally) as file:
        rows = _rows(lines_below_header(file), layout)
        for number, (row, line_count) in enumerate(rows, layout.row + 1):
            # In a file of one column, "" is how a missing value is told from an empty line.
            if row is not None and (not (_is_filled(row) or (width == 1 and row == [""])) or row == layout.names):
                continue
            if needs_line_end and not has_line_end and (row is not None or line_count == 1):
                problem = f"{path}, row {number} has no line end, so it may be truncated."
                tally.reject_unfinished(problem, "End every row with one.")
            elif row is None:  # a stray quote can swallow many lines, and each may have been a row
                problem = f"{path}, row {number} is truncated or corrupt, or has a stray quote."
                tally.reject(problem, "Export the file again.", line_count)
            elif len(row) < width or _is_filled(row[width:]):
                tally.reject(
                    f"{path}, row {number} has {len(row)} cells, but the header in row {layout.row} has {width}.",
                    f"The file may be truncated, or a cell that holds {layout.delimiter!r} may lack its quotes.",
                    line_count,
                )
            else:
                yield number, row


def _rows(lines: Iterator[str], layout: _Layout) -> Iterator[tuple[list[str] | None, int]]:
    """Each row's cells, or None if it is malformed, and its number of lines."""
    reader = _csv().reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.is_spaced, strict=True)
    while True:
        start = reader.line_num
        try:
            row = next(reader)
        except StopIteration:
            return
        except _csv().Error:
            row = None
        yield row, reader.line_num - start


def _lines(file: IO[str], path: Readable, rows_done: Callable[[], int], limits: Limits) -> Iterator[str]:
    """Holds each row to the limit, however many lines it has."""
    most, row, size = limits.example_bytes, -1, 0
    while line := file.readline(most + 1):
        previous, row = row, rows_done()
        size = size + len(line) if row == previous else len(line)
        if size > most:
            check_size(size, f"Row {row + 1} of {path}", limits)
        yield line
        if not line.endswith("\n"):
            return  # if the file grows now, the rest of this line must not pass for a row


def _is_filled(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def _find_layout(path: Readable, options: Options, wanted: Wanted) -> _Layout:
    """Finds the header: the row that names the most features or, where none does, that the table's shape suggests."""
    with open_text(path, options.encoding, wanted.tally) as file:
        sample = _sample(_lines(file, path, itertools.count().__next__, wanted.limits))
    delimiters = options.delimiter or _NO_DELIMITER + _DELIMITERS
    tables = [_candidates(sample, delimiter) for delimiter in delimiters]
    layouts = [layout for table in tables for layout in table]
    if not layouts:
        raise ExampleIteratorError(f"{path} is empty. It needs at least a header row that names its columns.")
    counts = [wanted.count_in(layout.names) for layout in layouts]
    if most := max(counts):
        best = [layout for layout, count in zip(layouts, counts, strict=True) if count == most]
        return max(best, key=lambda layout: (len(layout.names), -layout.row))
    layout = max(map(_likeliest, filter(None, tables)), key=_plausibility)
    if all(map(_NUMERIC.fullmatch, layout.names)) or (wanted.features and not layout.is_surely_header):
        columns = f" with a column for {expectations(wanted.features)}" if wanted.features else ""
        raise ExampleIteratorError(
            f"{path} has no header row{columns}. "
            "Add one, or if the separator is unusual, add ?delimiter=CHARACTER to the file's name."
        )
    return layout


def _sample(source: Iterator[str]) -> str:
    lines: list[str] = []
    filled = size = 0
    while filled < _SAMPLE_ROWS and size < _SAMPLE_CHARACTERS and (line := next(source, "")):
        lines.append(line)
        size += len(line)
        if line.strip(_DELIMITERS + " \n"):
            filled += 1
    return "".join(lines)


def _candidates(sample: str, delimiter: str) -> list[_Layout]:
    """A layout for each row of the sample as the header."""
    if delimiter != _NO_DELIMITER and delimiter not in sample:
        delimiter = _NO_DELIMITER
    reader = _csv().reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=delimiter != " ")
    found, lines = [], sample.split("\n")
    with contextlib.suppress(_csv().Error):
        for number, row in enumerate(reader, 1):
            while row and not row[-1].strip():
                row.pop()
            if row:
                line = lines[reader.line_num - 1]
                found.append((row, number, reader.line_num, line.count(f"{delimiter} ") >= max(len(row) - 1, 1)))
    rows = [row for row, *_ in found]
    return [
        _Layout(delimiter, row, number, line_count, rows[index + 1 :], is_spaced)
        for index, (row, number, line_count, is_spaced) in enumerate(found)
    ]


def _likeliest(layouts: Sequence[_Layout]) -> _Layout:
    """The first row of the usual width. A title is narrower than the table under it."""
    usual, _ = collections.Counter(len(layout.names) for layout in reversed(layouts)).most_common(1)[0]
    return next(layout for layout in layouts if len(layout.names) >= usual)


def _plausibility(layout: _Layout) -> tuple[object, ...]:
    width = len(layout.names)
    is_even = all(len(row) <= width for row in layout.below)
    return (
        width > 1 and is_even and not layout.has_data_for_names,
        width > 1 and layout.is_surely_header,
        -layout.row,
        width,
    )

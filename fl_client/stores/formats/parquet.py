"""Parquet files, through the parquet extra."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fl_client.common import extras
from fl_client.stores.formats import memory
from fl_client.stores.formats.failures import damaged, reading
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Header, Rows

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 16  # without a buffer, Arrow reads a whole column chunk at once


def read(path: Path, options: Options, wanted: Wanted) -> Rows:
    arrow = extras.require("pyarrow", extra="parquet", purpose="Reading Parquet")
    parquet = extras.require("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    with reading(path), path.open("rb") as source:
        try:
            file = parquet.ParquetFile(
                source,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",
            )
            header = Header(str(path), [name for name, _ in _columns(file.schema_arrow.empty_table(), wanted, arrow)])
            names = {position: header.names[position] for position in wanted.positions(header)}
            done = 0
            for batch in file.iter_batches(_BATCH_ROWS, columns=list(names.values()), use_threads=False):
                columns = dict(_columns(batch, wanted, arrow))
                cells = {position: memory.cells_of(columns[name]) for position, name in names.items()}
                yield from memory.zipped(header, cells, batch.num_rows, done + 1)
                done += batch.num_rows
            if done != file.metadata.num_rows:
                raise damaged(path, "it has fewer or more rows than its footer says")
        except (arrow.ArrowException, OSError, ValueError, LookupError):
            raise damaged(path, "it is no sound Parquet file") from None  # Arrow's message may quote values


def _columns(table: Any, wanted: Wanted, arrow: Any) -> Iterator[tuple[str, Any]]:
    """Each column with its name. A struct's members have dotted names, by which Arrow can also pick them."""

    def opened(name: str, column: Any) -> Iterator[tuple[str, Any]]:
        if arrow.types.is_struct(column.type) and wanted.opens(name):
            for field, member in zip(column.type, column.flatten(), strict=True):
                yield from opened(f"{name}.{field.name}", member)
        elif arrow.types.is_timestamp(column.type) and column.type.unit == "ns":  # Python's times end at microseconds
            yield name, column.cast(arrow.timestamp("us", column.type.tz), safe=False)
        else:
            yield name, column

    for name, column in zip(table.schema.names, table.columns, strict=True):
        yield from opened(name, column)

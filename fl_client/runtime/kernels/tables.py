"""Lookup tables."""

from collections.abc import Hashable
from typing import Any

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import DType, Tensor
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.registry import acts


@attrs.define(eq=False)
class Table(Handle):
    mutable: bool
    entries: dict[Any, Any] | None = None

    def contents(self) -> dict[Any, Any]:
        if self.entries is None:
            raise KernelError("the table is used before it is initialized")
        return self.entries


@acts("HashTableV2", takes=["shared_name", "site", "run"])
def static_table(*, shared_name: str | int = "", site: Hashable, run: RunContext) -> Table:
    return run.resource(("table", site if shared_name == "" else shared_name), lambda: Table(mutable=False))


@acts("MutableHashTableV2", takes=["shared_name", "site", "run"])
def mutable_table(*, shared_name: str = "", site: Hashable, run: RunContext) -> Table:
    return run.resource(("table", shared_name or site), lambda: Table(mutable=True, entries={}))


@acts("AnonymousHashTable")
def anonymous_static_table() -> Table:
    return Table(mutable=False)


@acts("AnonymousMutableHashTable")
def anonymous_mutable_table() -> Table:
    return Table(mutable=True, entries={})


def _entries(keys: Tensor, values: Tensor) -> dict[Any, Any]:
    if keys.shape != values.shape:
        raise KernelError("it needs one value for each key")
    return dict(zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True))


@acts("LookupTableImportV2", "InitializeTableV2", returns_many=True)
def import_entries(table: Table, keys: Tensor, values: Tensor) -> tuple[()]:
    if table.mutable or table.entries is None:
        table.entries = _entries(keys, values)
    return ()


@acts("LookupTableInsertV2", returns_many=True)
def insert(table: Table, keys: Tensor, values: Tensor) -> tuple[()]:
    table.contents().update(_entries(keys, values))
    return ()


@acts("LookupTableRemoveV2", returns_many=True)
def remove(table: Table, keys: Tensor) -> tuple[()]:
    for key in keys.ravel().tolist():
        table.contents().pop(key, None)
    return ()


@acts("LookupTableFindV2", shaped_by=())
def find(table: Table, keys: Tensor, default: Tensor) -> Tensor:
    defaults = default.ravel().tolist() * (keys.size if default.size == 1 else 1)
    found = map(table.contents().get, keys.ravel().tolist(), defaults)
    return np.fromiter(found, default.dtype, keys.size).reshape(keys.shape)


@acts("LookupTableSizeV2", shaped_by=())
def size(table: Table) -> Tensor:
    return np.array(len(table.entries or ()), np.int64)


@acts("LookupTableExportV2", takes=["Tkeys", "Tvalues"], returns_many=True)
def export(table: Table, *, Tkeys: DType, Tvalues: DType) -> tuple[Tensor, Tensor]:
    return np.fromiter(table.contents(), Tkeys), np.fromiter(table.contents().values(), Tvalues)

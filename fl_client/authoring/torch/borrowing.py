"""Uses a user's module, and leaves it as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def in_mode(module: Any, *, trains: bool) -> Iterator[None]:
    """A module that is training keeps the parts that its user has put in evaluation mode, such as a batch norm."""
    before = [(part, part.training) for part in module.modules()]
    try:
        if not (trains and module.training):
            module.train(trains)
        yield
    finally:
        for part, mode in before:
            part.training = mode


@contextlib.contextmanager
def on_copies(module: Any) -> Iterator[None]:
    """Meanwhile, the module holds copies of its tensors, tied as they are. Its attributes and the RNG are restored."""
    tables = [table for part in module.modules() for table in (vars(part), part._parameters, part._buffers)]
    saved = [dict(table) for table in tables]
    copies = {id(x): torch.nn.Parameter(x.detach().clone(), x.requires_grad) for x in module.parameters()}
    copies |= {id(x): x.detach().clone() for x in module.buffers()}
    try:
        for table in tables:
            table.update({key: copies[id(x)] for key, x in table.items() if id(x) in copies})
        with torch.random.fork_rng([]):
            yield
    finally:
        for table, content in zip(tables, saved, strict=True):
            table.clear()
            table.update(content)


def summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0][:300].rstrip(".")
    return f"{type(error).__name__}: {first_line}."

"""A line on the terminal that shows how long work is going. A pipe gets none, and neither does --json."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from fl_client.common import progress
from fl_client.common.text import printable

_SECONDS_BETWEEN_REDRAWS = 0.2


class Line(logging.Handler):
    """Shows the library's latest step, and a count. Without a bar it shows nothing."""

    def __init__(self, bar: Any = None) -> None:
        super().__init__()
        self._bar, self.is_shown = bar, bar is not None

    def emit(self, record: logging.LogRecord) -> None:
        self._bar.set_description_str(printable(record.getMessage()), refresh=False)

    def count(self, done: int) -> None:
        if self.is_shown:
            self._bar.update(done - self._bar.n)

    def counting(self, items: Iterable[bytes]) -> Iterator[bytes]:
        for done, item in enumerate(items, 1):
            yield item
            self.count(done)

    def aside(self) -> contextlib.AbstractContextManager[None]:
        """Makes way for other output."""
        return self._bar.external_write_mode() if self.is_shown else contextlib.nullcontext()


@contextlib.contextmanager
def shown(title: str, *, quiet: bool, unit: str = "", total: int | None = None) -> Iterator[Line]:
    """`title` stands until the library names a step. With a `unit`, the line has a count. It is erased at the end."""
    if quiet or not sys.stderr.isatty():
        yield Line()
        return
    from tqdm import tqdm

    layout = None if unit else "{desc} [{elapsed}]"
    with contextlib.ExitStack() as undo:
        bar = undo.enter_context(
            tqdm(desc=title, unit=f" {unit}", total=total, bar_format=layout, leave=False, dynamic_ncols=True)
        )
        line, has_ended = Line(bar), threading.Event()

        def make_way(_: logging.LogRecord) -> bool:
            bar.clear()
            return True

        def redraw() -> None:  # the clock must go on during a step that says nothing for a minute
            while not has_ended.wait(_SECONDS_BETWEEN_REDRAWS):
                bar.refresh()

        for handler in logging.root.handlers:
            handler.addFilter(make_way)
            undo.callback(handler.removeFilter, make_way)
        undo.enter_context(_receiving_steps(line))
        (thread := threading.Thread(target=redraw, name="fl-client-progress", daemon=True)).start()
        undo.callback(thread.join)
        undo.callback(has_ended.set)
        yield line


@contextlib.contextmanager
def _receiving_steps(line: Line) -> Iterator[None]:
    log = progress.log
    log.addHandler(line)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        yield
    finally:
        log.setLevel(logging.NOTSET)
        log.propagate = True
        log.removeHandler(line)

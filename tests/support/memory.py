"""How much memory something takes, by mechanism and not by the clock."""

import re
import tracemalloc
from pathlib import Path

import pytest

from fl_client.common import mapping


def peak_of(work):
    """The result, and the most that Python and NumPy had allocated for it at once."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def resident_bytes(view):
    """How much of the file behind a view is in the process's memory."""
    if not (smaps := Path("/proc/self/smaps")).exists():
        pytest.skip("only Linux tells")
    start = f"\n{mapping.file_of(view).address:x}-"
    return int(re.search(r"\nRss:\s*(\d+) kB", smaps.read_text().partition(start)[2])[1]) << 10

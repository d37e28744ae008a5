"""What Linux says about this process and others."""

import contextlib
import os
import resource
from pathlib import Path


def _status(pid):
    """The state, then the parent."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def children_of(pid):
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(_status(folder.name)[1]) == pid:
                found.add(int(folder.name))
    return found


def is_running(pid):
    with contextlib.suppress(OSError):
        return _status(pid)[0] != "Z"
    return False


def count_of(what):
    """`fd` or `task`."""
    return len(list(Path(f"/proc/{os.getpid()}/{what}").iterdir()))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

"""The optional C module, and the compiler that turns runs of nodes into its programs.

`symbols` runs the NumPy kernels on stand-ins, which makes `recorder` write down instructions;
`lowerings` covers the kernels for which that is not enough. `fusion`, `bands`, `memory` and `assembly` make
a program of the record, and `segment` runs it. Without the module, the NumPy kernels do everything.
"""

import contextvars
import os
from typing import TYPE_CHECKING

_MAX_DEFAULT_THREADS = 8

if TYPE_CHECKING:
    from fl_client.runtime.native import _machine as module
else:
    try:
        from fl_client.runtime.native import _machine as module
    except ImportError:
        module = None

IS_BUILT = module is not None
SLOW_PATH_NOTICE = (
    "The C module was not built, so runs take the slower NumPy path. "
    "Install a C compiler and Python's headers, then reinstall fl-client."
)

draws_in_c = contextvars.ContextVar("draws_in_c", default=IS_BUILT)


def instruction_set(disabled: frozenset[str] = frozenset()) -> str:
    return next(name for name in reversed(module.INSTRUCTION_SETS) if name not in disabled)


def processor_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def create_machine(threads: int | None, disabled: frozenset[str]) -> "module.Machine":
    return module.Machine(min(threads or _MAX_DEFAULT_THREADS, processor_count()), instruction_set(disabled))

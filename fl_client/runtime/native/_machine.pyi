from collections.abc import Callable
from typing import Any

OPERATIONS: tuple[tuple[str, str], ...]
"""The name and types of each elementwise operation; see c/operations.h."""
INSTRUCTION_SETS: tuple[str, ...]
"""Those that this processor has, the fastest last."""

class Machine:
    """One run's threads and arena."""

    def __init__(self, threads: int, instruction_set: str, /) -> None: ...
    def cancel(self) -> None:
        """Stops the program that is running, and all later ones. Any thread may call it."""

    def free_arena(self) -> None:
        """The next program maps a new one."""

    def release(self) -> None:
        """Ends the threads and frees the memory."""

class Program:
    def __init__(
        self,
        slot_sizes: tuple[int, ...],
        constants: tuple[Any, ...],
        allocate: Callable[..., Any],
        allocations: tuple[tuple[Any, ...], ...],
        result_slots: tuple[int, ...],
        blocks: tuple[tuple[int, int, bool], ...],
        instructions: tuple[tuple[Any, ...], ...],
        /,
    ) -> None: ...
    def run(self, machine: Machine, inputs: tuple[Any, ...], timings: Any, /) -> tuple[Any, ...] | int | None:
        """The results; or the instruction that failed or was cancelled; or None if an input's layout will not do."""

def parse_examples(
    examples: tuple[bytes, ...], features: tuple[tuple[bytes, str, int, bytes], ...], outputs: tuple[Any, ...], /
) -> bool:
    """Each feature is a key, a dtype's kind, a count and a default. False leaves the examples to the Python parser."""

def fill_random_words(words: Any, key: int, counter_low: int, counter_high: int, /) -> None: ...
def limit_arrays(most_bytes: int, /) -> object:
    """Makes NumPy refuse larger arrays, for as long as the current `contextvars` context lasts."""

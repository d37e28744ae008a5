"""For your own test suites: stores that misbehave on request, and a few simulated rounds in one call."""

from pathlib import Path
from typing import Any

from fl_client.common.files import PathLike
from fl_client.simulation import SimulationResult, simulate
from fl_client.stores.doubles import FailingStore, MemoryStore, SlowStore
from fl_client.stores.tables.examples import example

__all__ = ["FailingStore", "MemoryStore", "SlowStore", "example", "simulate_rounds"]


def simulate_rounds(
    folder: PathLike, examples: Any, *, rounds: int = 3, clients: int = 4, **options: Any
) -> SimulationResult:
    """Simulates the `server_plan.pb` and `server_state.ckp` in `folder`, in this process and with every client.

    It keeps no files unless it is given `output`. The other options are those of `fl_client.simulate`.
    """
    defaults: dict[str, Any] = {"clients_per_round": clients, "workers": 1}
    return simulate(
        Path(folder) / "server_plan.pb", examples=examples, rounds=rounds, clients=clients, **defaults | options
    )

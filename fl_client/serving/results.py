"""What `serve` tells its caller."""

from collections.abc import Mapping

import attrs

from fl_client.server.results import SimulationResult


@attrs.frozen
class ServerAddresses:
    url: str
    """For `check-in --server`, unless a proxy stands in front."""
    status_url: str
    """It holds the status key, if the server made one up."""


@attrs.frozen(kw_only=True, slots=False)
class ServeResult(SimulationResult):
    """The rounds and the last state of the first task, which is the only one unless there is a `config`."""

    tasks: Mapping[str, SimulationResult]
    """The same for each task, by name."""

"""FCP's secure aggregation (Bonawitz et al., 2017): both roles, with no I/O.

A client adds two kinds of mask to its input: one of its own, and one for each neighbour, which that neighbour
subtracts. The server removes what does not cancel, with secrets that it rebuilds from the survivors' shares: the
self mask's seed of a client whose input came, and the noise key of one whose input did not. It never gets both.

`client`, `server` and `local` need the `cryptography` library. The names here, and `vectors`, do not.
"""

from fl_client.secagg.errors import CohortFailedError, SecAggError
from fl_client.secagg.steps import Step
from fl_client.secagg.vectors import VectorSpec

__all__ = ["CohortFailedError", "SecAggError", "Step", "VectorSpec"]

"""How a round's clients are grouped for secure aggregation."""

import logging

import attrs
from attrs.validators import optional

from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError

SMALLEST_COHORT = 3
LARGEST_COHORT = 1000
"""Each client shares keys with every other, so the work grows with the square of the size."""
_SMALL_COHORT = 10
_log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class CohortPolicy:
    """A cohort is a group of clients whose updates the server sees only as one sum."""

    cohort_size: int = attrs.field(default=100, validator=validators.whole_number(SMALLEST_COHORT, LARGEST_COHORT))
    """The most clients in one."""
    min_cohort: int | None = attrs.field(default=None, validator=optional(validators.whole_number(2, LARGEST_COHORT)))
    """The fewest clients in a sum, where that is to be more than a majority of the cohort."""

    def sizes(self, clients: int) -> list[int]:
        """As few cohorts as will hold the clients, of nearly equal sizes. Clients too few for a cohort are left out."""
        count = min(-(-clients // self.cohort_size), clients // max(SMALLEST_COHORT, self.min_cohort or 0))
        return [min((clients + index) // count, self.cohort_size) for index in reversed(range(count))]

    def threshold(self, size: int) -> int:
        """How many clients must finish for the sum to be revealed."""
        return max(size // 2 + 1, self.min_cohort or 0)

    def check(self, clients_per_round: int) -> None:
        """Refuses rounds that could have no cohort, and warns of small ones."""
        least, sizes = max(SMALLEST_COHORT, self.min_cohort or 0), self.sizes(clients_per_round)
        if min(sizes, default=0) < least:
            raise InvalidArgumentError(
                f"Secure aggregation needs cohorts of at least {least}. Raise `clients_per_round=` or `cohort_size=`."
            )
        if sizes[-1] < _SMALL_COHORT:
            message = "A cohort has only %d devices, and the server may see a sum of %d. That hides little of each."
            _log.warning(message, sizes[-1], self.threshold(sizes[-1]))

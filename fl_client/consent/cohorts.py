"""The cohorts of secure aggregation that a device will be part of."""

import attrs

from fl_client.common.errors import DeclinedError
from fl_client.consent.policy import UploadPolicy, breach


@attrs.frozen
class CohortTerms:
    min_cohort: int
    """As the task and its plan promise it."""
    policy: UploadPolicy

    def check_promise(self) -> None:
        """Once its input is sent, a device cannot stop the others from unmasking it. So the task must agree first."""
        if self.min_cohort < self.policy.min_cohort:
            raise breach("min_cohort", f"the task promises {self.min_cohort} devices, not {self.policy.min_cohort}")

    def check_threshold(self, threshold: int, clients: int) -> None:
        """Without a majority, a server could get each of a device's two secrets from a different half."""
        if self.policy.require_secure_aggregation and 2 * threshold <= clients:
            raise breach(
                "require_secure_aggregation", f"a threshold of {threshold} is no majority of {clients} devices"
            )

    def check_size(self, clients: int) -> None:
        if clients < self.policy.min_cohort:
            raise breach("min_cohort", f"the cohort has {clients} devices, fewer than {self.policy.min_cohort}")
        if clients < self.min_cohort:
            raise DeclinedError(
                f"The cohort has {clients} devices, fewer than the task's minimum of {self.min_cohort}. "
                "The device has left it."
            )

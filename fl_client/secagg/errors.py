"""The failures of secure aggregation. Their messages never hold a secret or an input's value."""

from fl_client.common.errors import FlClientError


class SecAggError(FlClientError):
    """A message, a setting or an input breaks the protocol."""


class CohortFailedError(SecAggError):
    """The cohort has ended without a sum."""

"""FCP's HTTP protocol: get a task from a server, run it, and send the update back."""

from fl_client.checkin.client import CheckInClient
from fl_client.checkin.results import CheckInResult, PendingCheckIn

__all__ = ["CheckInClient", "CheckInResult", "PendingCheckIn"]

"""Merges many devices' opstats into one SQLite database, and says how the fleet did."""

from fl_client.fleet.merging import Merged, Mode, merge

__all__ = ["Merged", "Mode", "merge"]

"""Operational statistics: what each run did, kept on the device. They never hold example contents."""

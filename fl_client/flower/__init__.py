"""Flower apps that run plans. Name them in your app's pyproject.toml, as `fl_client.flower:client_app`."""

from fl_client.common import extras

extras.require("flwr", extra="flower", purpose="fl_client.flower")

from fl_client.flower.node import client_app  # noqa: E402
from fl_client.flower.training import server_app  # noqa: E402

__all__ = ["client_app", "server_app"]

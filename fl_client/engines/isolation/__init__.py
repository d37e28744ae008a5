"""Runs another engine in a child process, so that a crash or a runaway allocation ends only that.

The stores stay in the host, and the child asks for one example at a time.
"""

from fl_client.engines.isolation.host import IsolatedEngine

__all__ = ["IsolatedEngine"]

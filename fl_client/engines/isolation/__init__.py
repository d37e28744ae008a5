"""Runs another engine in a child process, so that a crash or a runaway allocation ends only that.

On Linux the child is also in a sandbox. The stores stay in the host, and the child asks for examples as it needs them.
"""

from fl_client.engines.isolation.host import IsolatedEngine

__all__ = ["IsolatedEngine"]

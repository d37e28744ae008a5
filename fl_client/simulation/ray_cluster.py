"""Joins a Ray cluster, or starts one that contacts nothing beyond loopback."""

import contextlib
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fl_client.common.errors import InvalidArgumentError

LOCAL_CLUSTER = {
    "include_dashboard": False,
    "resources": {"TPU": 0},  # on a machine that has one, Ray would ask Google's metadata server about it
}
"""Arguments for `ray.init`."""
_QUIET = {"log_to_driver": False, "logging_level": "error"}


@contextlib.contextmanager
def connected(ray: Any, address: str | None, cpus: int) -> Iterator[None]:
    """Joins the cluster that this process is in, or the one at `address`, or else starts one."""
    if ray.is_initialized():
        yield
        return
    # A process remembers the first token that it reads, and each cluster has its own.
    forget_token = ray._raylet.AuthenticationTokenLoader.instance().reset_cache
    forget_token()
    with tempfile.TemporaryDirectory(prefix="fl-client-ray-") as home:
        try:
            if address:
                ray.init(address, **_QUIET)
            else:
                with loopback_environment(Path(home)), _on_loopback(ray._private.ray_constants):
                    ray.init("local", num_cpus=cpus, **LOCAL_CLUSTER, **_QUIET)
        except (ConnectionError, ValueError) as error:
            raise InvalidArgumentError(f"Cannot use Ray at {address or 'this machine'}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()
            forget_token()


@contextlib.contextmanager
def loopback_environment(home: Path) -> Iterator[None]:
    """Sets the environment variables that the processes of a new cluster must inherit.

    Even with usage statistics off, Ray's head asks the metadata servers of three clouds where it runs, unless it finds
    a cluster configuration in the home folder. So it gets an empty one, in a `home` that must outlast the cluster.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # packages in the real home stay importable
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray on loopback on every system. Otherwise it looks for a route to 8.8.8.8.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _on_loopback(constants: Any) -> Iterator[None]:
    """This process has read the variable already, when it imported Ray."""
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before

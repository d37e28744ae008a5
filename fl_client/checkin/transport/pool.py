"""The connections that all of a client's rounds share."""

import logging
import ssl
from typing import TYPE_CHECKING

from fl_client import extras
from fl_client.checkin.transport import loop
from fl_client.checkin.transport.call_stats import CallLog
from fl_client.errors import InvalidArgumentError
from fl_client.files import PathLike, reason

if TYPE_CHECKING:
    pass


class Pool:
    def __init__(self, *, ca_file: PathLike | None, connections: int, timeout: float, retry_delay: float) -> None:
        extras.require("httpx", extra="checkin", purpose="Checking in to a server")
        import httpx

        logging.getLogger("httpx").addFilter(_is_not_ours)
        trust, bounds = _trust(ca_file), httpx.Limits(max_connections=connections)
        try:
            self.client: httpx.AsyncClient = httpx.AsyncClient(
                verify=trust,
                limits=bounds,
                # Plain HTTP stays on this device, whatever proxy the environment names.
                mounts={"http://": None},
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise InvalidArgumentError("Cannot use the proxy in HTTPS_PROXY or ALL_PROXY. Name an HTTP one.") from error
        self.timeout = httpx.Timeout(timeout, pool=None)
        self.connections, self.retry_delay = connections, retry_delay
        self.calls = CallLog()
        self.loop = loop.Loop()

    def close(self) -> None:
        self.loop.run(self.client.aclose())
        self.loop.close()


def _is_not_ours(record: logging.LogRecord) -> bool:
    """httpx logs each URL, and ours hold tokens and the keys of slices."""
    return record.threadName != loop.THREAD_NAME


def _trust(ca_file: PathLike | None) -> ssl.SSLContext:
    import httpx

    try:
        context = httpx.create_ssl_context()
        if ca_file is not None:
            context.load_verify_locations(ca_file)
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else reason(error)
        name = ca_file or "that SSL_CERT_FILE names"
        raise InvalidArgumentError(f"Cannot use the CA file {name}: {cause}. Give one in PEM format.") from error
    return context

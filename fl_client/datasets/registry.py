"""The process-wide table from a run's token to its dataset provider."""

import contextlib
from collections.abc import Iterator

from fl_client.common import forking
from fl_client.common.errors import KernelError
from fl_client.datasets.provider import TOKEN_SIZE, DatasetProvider

_lock = forking.Lock()
_providers: dict[bytes, DatasetProvider] = {}


@contextlib.contextmanager
def registered(provider: DatasetProvider) -> Iterator[bytes]:
    """Yields the provider's token, which resolves to it until the block ends."""
    token = provider.token
    with _lock:
        _providers[token] = provider
    try:
        yield token
    finally:
        with _lock:
            del _providers[token]


def resolve(token: bytes) -> DatasetProvider:
    if len(token) != TOKEN_SIZE:
        raise KernelError(f"a dataset token has {TOKEN_SIZE} bytes, but this one has {len(token)}")
    with _lock:
        provider = _providers.get(token)
    if provider is None:
        raise KernelError("the dataset token is unknown, or its run has ended")
    return provider


def live_token_count() -> int:
    with _lock:
        return len(_providers)

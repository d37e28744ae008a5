"""The exceptions that fl-client raises. Their messages never hold the contents of an example."""


class FlClientError(Exception):
    """Base class: the message names the cause and, where there is one, the fix."""

    store_error: Exception | None = None
    """What the host's store raised, if that was the cause. Unlike `__cause__`, it survives being raised again."""


class InvalidArgumentError(FlClientError):
    """The plan, a checkpoint or an argument cannot be used as it is."""


class CheckpointError(InvalidArgumentError):
    """A checkpoint cannot be read or written."""


class MissingExtraError(InvalidArgumentError):
    """An optional dependency is not installed."""


class ExampleIteratorError(FlClientError):
    """A store could not supply its examples."""


class ComputationError(FlClientError):
    """The plan's graph could not be loaded, or failed while running."""


class InsufficientDataError(FlClientError):
    """The device has fewer rows than the plan asks for."""


class CancelledError(FlClientError):
    """The run was stopped. A store raises this to end a run as `INTERRUPTED`."""


class KernelError(FlClientError):
    """A kernel refuses its inputs. The engine adds the node, op, dtypes and shapes."""


class EndOfDataError(KernelError):
    """A graph read past the end of an iterator."""


class RejectedError(FlClientError):
    """The server has no task for this device now."""


class DeclinedError(FlClientError):
    """The device will not do the task that it was given."""


class CallError(FlClientError):
    """A call to a server failed."""

    def __init__(self, message: str, code: int = 3) -> None:
        super().__init__(message)
        self.code = code
        """As gRPC numbers them. By default, INVALID_ARGUMENT."""


class NetworkError(CallError):
    """No whole reply came."""


class ServerAbortedError(CallError):
    """The server called the round off."""


class InvalidReplyError(CallError):
    """The server's reply does not follow the protocol."""

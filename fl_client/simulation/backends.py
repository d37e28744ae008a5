"""Where the clients run: in this process, in one process for each core, or on Ray."""

import collections
import contextlib
import functools
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common import extras
from fl_client.common.errors import ComputationError, InvalidArgumentError
from fl_client.common.files import reason, scratch_directory, sweep
from fl_client.common.tensors import Tensor
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import parse_plan
from fl_client.runtime.native import processor_count
from fl_client.simulation import ray_cluster
from fl_client.simulation.client import Turn, TurnResult, take_turn

Backend: TypeAlias = Callable[[bytes, bytes, Iterable[Turn]], Iterator[TurnResult]]
"""From a plan, a checkpoint and turns to their results, in the same order, so that sums round alike everywhere."""

_SECONDS_BEFORE_WORKERS = 1.0
_SCRATCH_PREFIX = "fl-client-run-"
_RESUME = "Run the simulation again to resume it."


def open_backend(
    name: str, options: RunOptions, *, workers: int | None, busiest: int, ray_address: str | None
) -> contextlib.AbstractContextManager[Backend]:
    """`busiest` is the most turns that a round has."""
    if name not in ("local", "ray") or (ray_address and name != "ray"):
        raise InvalidArgumentError(f"`backend=` must be 'local' or, as a Ray address needs, 'ray'; not {name!r}.")
    if name == "ray":
        return _ray(ray_address, workers, attrs.evolve(options, threads=1))
    count = min(workers or processor_count(), busiest)
    if count == 1:
        return contextlib.nullcontext(
            lambda plan, checkpoint, turns: (take_turn(plan, checkpoint, turn, options) for turn in turns)
        )
    processes = _processes(count, attrs.evolve(options, threads=max(processor_count() // count, 1)))
    return processes if workers else _here_at_first(options, processes)


@contextlib.contextmanager
def _here_at_first(options: RunOptions, processes: contextlib.AbstractContextManager[Backend]) -> Iterator[Backend]:
    """Workers take a while to start, so the first turns run in this process. A short simulation needs no others."""
    seconds_left = _SECONDS_BEFORE_WORKERS

    def run(plan: bytes, checkpoint: bytes, turns: Iterable[Turn]) -> Iterator[TurnResult]:
        nonlocal seconds_left
        remaining = iter(turns)
        while seconds_left > 0 and (turn := next(remaining, None)):
            yield (result := take_turn(plan, checkpoint, turn, options))
            seconds_left -= result.seconds
        if seconds_left <= 0:
            yield from workers()(plan, checkpoint, remaining)

    with contextlib.ExitStack() as stack:
        workers = functools.cache(lambda: stack.enter_context(processes))
        yield run


def _in_order(pending: Iterable[Any], wait: Callable[[Any], TurnResult], workers: int) -> Iterator[TurnResult]:
    """Keeps only a few turns under way, so that memory does not grow with the round."""
    under_way: collections.deque[Any] = collections.deque()
    for future in pending:
        under_way.append(future)
        if len(under_way) > 2 * workers:
            yield wait(under_way.popleft())
    while under_way:
        yield wait(under_way.popleft())


@contextlib.contextmanager
def _processes(count: int, options: RunOptions) -> Iterator[Backend]:
    """loky, unlike multiprocessing, does not import the user's script again in each worker."""
    import loky

    # Each turn frees and allocates the same large blocks. These keep glibc from returning them in between.
    environment = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(1 << 28))
    environment["OPENBLAS_NUM_THREADS"] = str(options.threads)
    pool = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=[os.getpid()], env=environment)

    @functools.lru_cache(1)
    def write_plan(plan: bytes) -> None:
        """Once for all rounds. The workers map the file, and so share its embedded weights."""
        _replace(folder / "plan", plan)

    def run(plan: bytes, checkpoint: bytes, turns: Iterable[Turn]) -> Iterator[TurnResult]:
        pending = (pool.submit(_take_turn_in, folder, number, turn, options) for number, turn in enumerate(turns))
        try:
            write_plan(plan)
            _replace(folder / "checkpoint", checkpoint)
            yield from _in_order(pending, lambda future: _with_update(*future.result()), count)
        except OSError as error:
            raise ComputationError(f"Cannot use the simulation's scratch files: {reason(error)}. {_RESUME}") from error
        except loky.BrokenProcessPool:
            raise ComputationError(f"A worker process died, perhaps for want of memory. {_RESUME}") from None

    sweep(parent := Path(tempfile.gettempdir()), _SCRATCH_PREFIX)
    with scratch_directory(parent, _SCRATCH_PREFIX) as folder:
        try:
            yield run
        finally:
            pool.shutdown(kill_workers=True)


def _replace(path: Path, content: bytes) -> None:
    """A worker may still have the old file mapped, so that must not be written to."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def _take_turn_in(folder: Path, number: int, turn: Turn, options: RunOptions) -> tuple[TurnResult, Path]:
    """A large update goes through a file much faster than through a pipe."""
    result, path = take_turn(folder / "plan", folder / "checkpoint", turn, options), folder / f"update-{number}"
    path.write_bytes(result.update or b"")
    return attrs.evolve(result, update=None), path


def _with_update(result: TurnResult, path: Path) -> TurnResult:
    update = path.read_bytes()
    path.unlink()
    return attrs.evolve(result, update=update or None)


def _start_worker(parent: int) -> None:
    """A Ctrl-C is the parent's to handle, and a worker must not outlive a parent that was killed."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _take_turn_on_ray(plan: Tensor, checkpoint: bytes, turn: Turn, options: RunOptions) -> TurnResult:
    return take_turn(parse_plan(plan.data, "The plan", options.limits), checkpoint, turn, options)


@contextlib.contextmanager
def _ray(address: str | None, workers: int | None, options: RunOptions) -> Iterator[Backend]:
    ray = extras.require("ray", extra="ray", purpose="The Ray back end")
    with ray_cluster.connected(ray, address or os.environ.get("RAY_ADDRESS"), workers or processor_count()):
        remote = ray.remote(num_cpus=1)(_take_turn_on_ray)
        # Once for all rounds, and as an array, which a node's workers share.
        put_plan = functools.lru_cache(1)(lambda plan: ray.put(np.frombuffer(plan, np.uint8)))

        def run(plan: bytes, checkpoint: bytes, turns: Iterable[Turn]) -> Iterator[TurnResult]:
            submit = functools.partial(remote.remote, put_plan(plan), ray.put(checkpoint), options=options)
            try:
                yield from _in_order(map(submit, turns), ray.get, workers or int(ray.cluster_resources().get("CPU", 1)))
            except ray.exceptions.RayError as error:
                raise ComputationError(
                    f"Ray could not run a device ({type(error).__name__}). Each node needs fl-client. {_RESUME}"
                ) from error

        yield run

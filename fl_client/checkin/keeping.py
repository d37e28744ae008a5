"""Keeps the server's latest model in a folder, for the app to use."""

import errno
import fnmatch
import logging
import os
import threading
import time
from pathlib import Path
from typing import Self

import attrs

from fl_client.common import files, swapping
from fl_client.common.errors import CheckpointError, InvalidArgumentError
from fl_client.common.mapping import Bytes
from fl_client.plan.loading import Plan
from fl_client.plan.update_names import CLIENTS, METRICS_PREFIX, SECURE_PREFIX, TOTALS_PREFIX, WEIGHT
from fl_client.result import RunResult, view_of_update

PLAN_NAME, CHECKPOINT_NAME = "plan.pb", "checkpoint.ckp"
_LOCK_SECONDS, _LOCK_POLL_SECONDS = 10, 0.05
_log = logging.getLogger(__name__)


@attrs.frozen
class ModelKeeper:
    folder: Path
    task_pattern: str

    @classmethod
    def if_asked(cls, folder: files.PathLike | None, task_pattern: str | None) -> Self | None:
        """Creates the folder. Raises `InvalidArgumentError` now for one that could never take a model."""
        if task_pattern is not None and not (isinstance(task_pattern, str) and task_pattern and folder is not None):
            raise InvalidArgumentError("The task to keep needs a name, and a folder to go to: `keep_model=DIR`.")
        if folder is None:
            return None
        if not (isinstance(folder, str | os.PathLike) and os.fspath(folder)):
            raise InvalidArgumentError(f"`keep_model=` must be the path of a folder, not {folder!r}.")
        path = Path(folder).absolute()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            swapping.check_links(path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # there may be room later, and the round needs none
                why = "it is a file" if path.is_file() else files.reason(error)
                raise InvalidArgumentError(
                    f"Cannot keep the model in {folder}: {why}. Name a writable folder that can hold symbolic links."
                ) from error
        if taken := [name for name in (PLAN_NAME, CHECKPOINT_NAME) if (path / name).is_dir()]:
            raise InvalidArgumentError(
                f"Cannot keep the model in {folder}: its {taken[0]} is a folder. Move that away."
            )
        return cls(path, task_pattern or "*")

    def wants(self, task: str, plan: Plan, run: RunResult) -> bool:
        """Whether this is the task to keep, and trains. Our server names a task's rounds `NAME@ROUND`."""
        is_chosen = any(fnmatch.fnmatchcase(name, self.task_pattern) for name in (task, task.rpartition("@")[0]))
        return is_chosen and plan.kind == "federated" and not _is_an_evaluation(run)

    def keep(self, plan: Plan, checkpoint: Bytes, stop: threading.Event) -> bool:
        """Says whether the folder now has this model. A failure is a warning, and leaves the one before."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while not stop.is_set():
            try:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with files.locked(self.folder, wait=False):
                    model = {PLAN_NAME: plan.client_pieces, CHECKPOINT_NAME: [checkpoint]}
                    swapping.replace_together(self.folder, model)
                return True
            except OSError as error:
                is_locked = isinstance(error, BlockingIOError)
                if not is_locked or time.monotonic() >= deadline:
                    why = "another program has locked it" if is_locked else files.reason(error)
                    _log.warning("Cannot keep the model in %s: %s. The next round tries again.", self.folder, why)
                    break
            stop.wait(_LOCK_POLL_SECONDS)
        return False


def _is_an_evaluation(run: RunResult) -> bool:
    """Whether the update has metrics alone, by the names that `build-plan` gives. Other builders' cannot be told."""
    try:
        names = {name.removeprefix(SECURE_PREFIX) for name in [*view_of_update(run), *run.secure_tensors]}
    except CheckpointError:  # a plan may save a file of any kind
        return False
    names -= {WEIGHT, CLIENTS}
    return bool(names) and all(name.startswith((TOTALS_PREFIX, METRICS_PREFIX)) for name in names)

"""The profiles that are open in this process."""

import itertools
import os
import typing
from pathlib import Path

from fl_client.common import forking
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.profiling.profile import Context, Format, Profile

_lock = forking.Lock()
_ids = itertools.count(1)
_open: dict[int, Profile] = {}
active: tuple[Profile, ...] = ()
"""Replaced, never changed, so that it can be read without the lock."""


def start(path: PathLike, *, format: Format | None = None, context: Context | None = None) -> int:
    """Starts a profile, or resumes the one that is open on `path`, and returns its id.

    Args:
        path: The file that `finalize` writes.
        format: `hatchet`, the default, is a call tree; `chrome` is a trace for Perfetto or chrome://tracing.
        context: What the runs are grouped under: your own `scopes`, the default, or the `python` call stack.
    """
    for name, value, choices in (("format", format, Format), ("context", context, Context)):
        if value not in (None, *typing.get_args(choices)):
            raise InvalidArgumentError(f"A profile's {name} is one of {typing.get_args(choices)}, not {value!r}.")
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InvalidArgumentError(f"Cannot write a profile to {path}. Name a file in a folder that you can write to.")
    with _lock:
        profile_id = next((key for key, profile in _open.items() if profile.path == target), None) or next(_ids)
        profile = _open.setdefault(profile_id, Profile(target, format or "hatchet", context or "scopes"))
        if format not in (None, profile.format) or context not in (None, profile.context):
            raise InvalidArgumentError(f"The profile {path} is open with another format or context. Finalize it first.")
        activate(profile_id)
    return profile_id


def activate(profile_id: int | None = None) -> None:
    """Resumes recording into one profile, or into all."""
    global active
    with _lock:
        active = tuple(dict.fromkeys([*active, *_chosen(profile_id).values()]))


def deactivate(profile_id: int | None = None) -> None:
    """Pauses one profile, or all."""
    global active
    with _lock:
        paused = _chosen(profile_id).values()
        active = tuple(profile for profile in active if profile not in paused)


def finalize(profile_id: int | None = None) -> None:
    """Writes one profile, or all, and closes it. One that cannot be written stays open."""
    with _lock:
        deactivate(profile_id)
        failures = []
        for key, profile in _chosen(profile_id).items():
            try:
                profile.write()
                del _open[key]
            except InvalidArgumentError as error:
                failures.append(error)
        if failures:
            raise failures[0]


def is_in_use() -> bool:
    """Whether any profile is open. A run is instrumented even for a paused one, which may be activated meanwhile."""
    return bool(_open)


def opened() -> list[Profile]:
    return list(_open.values())


def _chosen(profile_id: int | None) -> dict[int, Profile]:
    if profile_id is None:
        return dict(_open)
    if profile_id not in _open:
        raise InvalidArgumentError(f"There is no open profile with id {profile_id!r}. The open ones are {list(_open)}.")
    return {profile_id: _open[profile_id]}

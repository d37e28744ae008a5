"""One message for every kind of caller.

A message names an option as Python spells it, between backticks: `clip_norm=`, `kind="eval"` or `build_plan()`.
A Python caller reads just that. The command and the readers of configuration files respell it.
"""

import re

from fl_client.common.limits import Limits

OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")
FUNCTION = re.compile(r"`([a-z_]+)\(\)`")
NOT_FLAGS = {
    "server_plan": "SERVER_PLAN",
    "api_key": "--api-key-file",
    "status_key": "--status-key-file",
    "preprocess": "preprocess= in Python",
    "allow_clipped": "allow_clipped= in Python",
}
"""What a command's user is told for the options that have no flag of their name."""


def as_flags(message: str) -> str:
    """For a command's user: --clip-norm, --kind eval, fl-client build-plan."""
    return FUNCTION.sub(lambda found: f"fl-client {found[1].replace('_', '-')}", OPTION.sub(_flag, message))


def as_keys(message: str, *, joiner: str = "_") -> str:
    """For whoever wrote a configuration file: clip_norm."""
    return OPTION.sub(lambda found: found[0] if found[2] else found[1].replace("_", joiner), message)


def _flag(found: re.Match[str]) -> str:
    name, value = found.groups()
    if name in NOT_FLAGS:
        return NOT_FLAGS[name]
    if name in Limits.__annotations__:
        return f"The limit {name}"
    flag = f"--{'no-' if value == 'False' else ''}{name.replace('_', '-')}"
    if value in ("", "True", "False"):
        return flag
    bare = re.sub(r"""^Limits\(|\)$|[{}"']""", "", value)
    return f"{flag} {bare.replace(': ', '=').replace(', ', ',')}"

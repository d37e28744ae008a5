"""How a plan is to be run."""

import os
from typing import Literal, TypeAlias, get_args

import attrs
from attrs.validators import optional

from fl_client.common import validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.limits import Limits, or_default
from fl_client.runtime import compiler, streamlining
from fl_client.runtime.compiler import C_OPTIMIZATIONS

EngineChoice: TypeAlias = Literal["auto", "lite", "tensorflow"]
PROTECTIONS = ("files", "network", "processes")
"""What an isolated computation can give up."""
DISABLE_VARIABLE = "FL_CLIENT_DISABLE"
OPTIMIZATIONS = compiler.OPTIMIZATIONS | frozenset(streamlining.RULES)


def _disabled_by_environment() -> frozenset[str]:
    names = frozenset(os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split())
    if unknown := names - OPTIMIZATIONS - {"all", "c"}:
        choices = ", ".join(["all", "c", *sorted(OPTIMIZATIONS)])
        raise InvalidArgumentError(f"{DISABLE_VARIABLE} names {', '.join(sorted(unknown))}. Choose from {choices}.")
    if "all" in names:
        return OPTIMIZATIONS
    return (names - {"c"}) | C_OPTIMIZATIONS if "c" in names else names


@attrs.frozen(kw_only=True)
class RunOptions:
    """The settings of a run, as `run_plan` documents them. They pass whole, also to another process."""

    engine: EngineChoice = attrs.field(default="auto", validator=validators.one_of(*get_args(EngineChoice)))
    threads: int | None = attrs.field(default=None, validator=optional(validators.count))
    check_numerics: bool = False
    isolate: bool = False
    required_protections: frozenset[str] = frozenset()
    """An isolated computation that lacks one of these is declined."""
    limits: Limits = attrs.field(default=None, converter=or_default)
    timeout: float | None = attrs.field(default=None, validator=optional(validators.seconds))
    disabled: frozenset[str] = attrs.Factory(_disabled_by_environment)
    """The optimisations that are switched off."""

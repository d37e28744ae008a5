"""The rules that a device's owner sets for what leaves it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import attrs
from attrs.validators import optional

from fl_client.common import config, validators
from fl_client.common.errors import DeclinedError, InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.common.tensors import Tensor
from fl_client.engines.options import PROTECTIONS, RunOptions
from fl_client.plan.loading import Plan, PlanKind


@attrs.frozen(kw_only=True, eq=False)
class Upload:
    """What is about to be sent, as an `approve` callback sees it."""

    population: str
    task: str
    """Empty for an eligibility plan."""
    plan_sha256: str
    kind: PlanKind
    tensors: Mapping[str, Tensor] = attrs.field(repr=False)
    """What the server can read. For an eligibility plan, the weight of each task."""
    secure_tensors: Mapping[str, Tensor] = attrs.field(repr=False)
    """What goes under secure aggregation's masks."""
    size: int
    """In bytes, as `max_upload_bytes` counts them."""
    has_raw_rows: bool


def _are_hashes(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(x, str) and re.fullmatch("[0-9a-fA-F]{64}", x) for x in value)


def _are_protections(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, tuple) and all(x in PROTECTIONS for x in value))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | set | frozenset) else value


_switch = validators.must_be("true or false", lambda x: isinstance(x, bool))
_hashes = validators.must_be("a list of SHA-256s, each of 64 hex digits as fl-client inspect prints it", _are_hashes)
_protections = validators.must_be(f"true, false or a list out of {list(PROTECTIONS)}", _are_protections)
_count = [validators.must_be("a whole number", lambda x: not isinstance(x, bool)), validators.whole_number(0)]


@attrs.frozen(kw_only=True)
class UploadPolicy:
    """What a device agrees to send. A task that breaks any rule is `DECLINED`.

    Args:
        allowed_plans: The SHA-256s of the only plans that may run, as `fl-client inspect` prints them.
        allow_raw_queries: Whether a query may send examples or rows as they are, instead of aggregates.
        require_secure_aggregation: Whether all of an update must be masked, with a threshold above half the cohort.
        min_cohort: With that, the fewest devices in a sum.
        min_examples: The fewest examples that an update may come from.
        max_upload_bytes: The largest upload, before compression. A masked value counts as 8 bytes.
        max_contributions_per_day: In any 24 hours, over all populations that share the state directory.
        require_sandbox: True, or those of `files`, `network` and `processes` that a plan's computation must have given
            up. It switches `isolate` on.
        approve: Gets each `Upload` that has passed the rules. It is sent only if this returns true.

    Raises:
        InvalidArgumentError: The message names the rule and what it takes.
    """

    allowed_plans: Sequence[str] | None = attrs.field(default=None, converter=_frozen, validator=optional(_hashes))
    allow_raw_queries: bool = attrs.field(default=False, validator=_switch)
    require_secure_aggregation: bool = attrs.field(default=False, validator=_switch)
    min_cohort: int = attrs.field(default=0, validator=_count)
    min_examples: int = attrs.field(default=0, validator=_count)
    max_upload_bytes: int | None = attrs.field(default=None, validator=optional(_count))
    max_contributions_per_day: int | None = attrs.field(default=None, validator=optional(_count))
    require_sandbox: bool | Sequence[str] = attrs.field(default=False, converter=_frozen, validator=_protections)
    approve: Callable[[Upload], bool] | None = attrs.field(
        default=None, validator=optional(validators.must_be("a function, given in Python", callable))
    )

    def __attrs_post_init__(self) -> None:
        if self.min_cohort and not self.require_secure_aggregation:
            raise InvalidArgumentError(
                "`min_cohort=` means nothing for an update that is sent in the clear. "
                "Set require_secure_aggregation too."
            )

    @classmethod
    def from_file(cls, path: PathLike, *, approve: Callable[[Upload], bool] | None = None) -> Self:
        """Reads a TOML file whose keys are the rules' names. Any other key is an error."""
        table: dict[str, Any] = {"approve": approve} | config.read_toml(path)
        return config.structure(cls, table, f"The policy {path}")


NO_POLICY = UploadPolicy(allow_raw_queries=True)
"""What a device without a policy goes by. Only under this very object do raw rows bring a warning."""


def as_policy(given: UploadPolicy | PathLike | None) -> UploadPolicy:
    if given is None:
        return NO_POLICY
    if isinstance(given, UploadPolicy):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InvalidArgumentError(f"policy must be an UploadPolicy or a TOML file's path, not {type(given).__name__}.")
    return UploadPolicy.from_file(given)


def enforced(policy: UploadPolicy, options: RunOptions) -> RunOptions:
    """The options, with the sandbox that the policy requires."""
    if not (required := policy.require_sandbox):
        return options
    names = PROTECTIONS if isinstance(required, bool) else required
    return attrs.evolve(options, isolate=True, required_protections=frozenset(names))


def lists(policy: UploadPolicy, plan: Plan) -> bool:
    """Whether the owner has vouched for this very plan."""
    return plan.sha256 in map(str.lower, policy.allowed_plans or ())


def trusts_unlisted_code(policy: UploadPolicy) -> bool:
    """Whether a server may learn, in the clear, the result of a plan or of SQL that the owner has never seen."""
    return policy.allowed_plans is None and not policy.require_secure_aggregation


def breach(rule: str, how: str) -> DeclinedError:
    return DeclinedError(f"The device's policy declines this under {rule}: {how}.")

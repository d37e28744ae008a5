"""What a server is to do, and who may reach it."""

import ipaddress
import math
import os
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs.validators import optional

from fl_client.common import config, validators
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike
from fl_client.server.cohorts import CohortPolicy
from fl_client.server.coordinator import RoundPolicy
from fl_client.stores.locations import by_uri, named_source

_PATH_KEYS = ("server_plan", "state", "output", "eval_plan")
_path = validators.must_be("a path", lambda x: isinstance(x, str | os.PathLike))
_plan = validators.must_be("a path", lambda x: isinstance(x, str | os.PathLike | bytes))
_name = validators.must_be(
    "letters, digits and . _ - /", lambda x: isinstance(x, str) and bool(re.fullmatch(r"[\w./-]{1,200}", x, re.ASCII))
)


@attrs.frozen(kw_only=True)
class TaskConfig:
    """One plan to run rounds of. `serve` documents the fields."""

    server_plan: PathLike | bytes = attrs.field(validator=_plan)
    population: str = attrs.field(validator=_name)
    clients_per_round: int = attrs.field(validator=validators.count)
    rounds: int = attrs.field(validator=validators.count)
    output: PathLike = attrs.field(validator=_path)
    name: str | None = attrs.field(default=None, validator=optional(_name))
    state: PathLike | bytes | Mapping[str, Any] | None = None
    min_results: int = 1
    over_selection: float = attrs.field(
        default=1.3, validator=validators.number("from 1 to 100", lambda x: 1 <= x <= 100)
    )
    deadline: float = attrs.field(default=600.0, validator=validators.positive)
    assignment: str = attrs.field(default="single", validator=validators.one_of("single", "multiple"))
    min_examples: int = attrs.field(default=0, validator=validators.whole_number(0, 2**31 - 1))
    min_period: float = attrs.field(
        default=0.0, validator=validators.number("seconds, up to 30 days", lambda x: 0 <= x <= 30 * 86400)
    )
    max_uploads: int | None = attrs.field(default=None, validator=optional(validators.count))
    eval_plan: PathLike | bytes | None = attrs.field(default=None, validator=optional(_plan))
    eval_examples: Any = None
    eval_every: int = 1
    cohort_size: int = 100
    min_cohort: int | None = None
    step_timeout: float = attrs.field(default=60.0, validator=validators.positive)
    delta: float = 1e-6
    max_epsilon: float | None = None
    max_participations: int | None = None
    min_separation: int = 0

    def __attrs_post_init__(self) -> None:
        self.policy()
        self.cohorts()

    def policy(self) -> RoundPolicy:
        return RoundPolicy.taken_from(self)

    def cohorts(self) -> CohortPolicy:
        return CohortPolicy(cohort_size=self.cohort_size, min_cohort=self.min_cohort)

    def refuse_secure_options(self) -> None:
        """For a task with no secure plan, on which they would have no effect."""
        for name in ("cohort_size", "min_cohort", "step_timeout"):
            if getattr(self, name) != attrs.fields_dict(TaskConfig)[name].default:
                raise InvalidArgumentError(
                    f"`{name}=` needs a plan with secure aggregation. "
                    "Leave it out, or build the plan with `secure_aggregation=True`."
                )

    @property
    def places(self) -> int:
        """How many devices a round admits at a time."""
        return math.ceil(round(self.clients_per_round * self.over_selection, 6))


def read_tasks(path: PathLike, output: PathLike | None) -> list[TaskConfig]:
    """A file's `[[task]]` tables. Its other keys hold for every task, and its paths start at its own folder."""
    shared, folder = config.normalized(config.read_toml(path)), Path(path).parent
    tables, tasks = shared.pop("task", None), []
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InvalidArgumentError(f"{path} has no task. Give each a table that starts with the line [[task]].")
    if isinstance(shared.get("output"), str):
        output = output or folder / shared.pop("output")
    for number, table in enumerate(tables, 1):
        values, where = {key: x for key, x in shared.items() if key != "output"}, f"Task {number} of {path}"
        values |= config.normalized(table)
        for key in (*_PATH_KEYS, "eval_examples"):
            if not isinstance(values.get(key, ""), str):
                raise InvalidArgumentError(f"{where}: {key} must be a path in quotes.")
        values |= {key: folder / values[key] for key in _PATH_KEYS if key in values}
        if "eval_examples" in values:
            uri, source = named_source(values["eval_examples"])
            values["eval_examples"] = by_uri([(uri, str(folder / source))])
        if output is not None and "server_plan" in values:
            name = values.get("name") or values["server_plan"].resolve().parent.name
            values.setdefault("output", Path(output) / str(name))
        tasks.append(config.structure(TaskConfig, values, where))
    return tasks


def _check_key(_: object, field: Any, key: str) -> None:
    if not (isinstance(key, str) and re.fullmatch("[!-~]*", key)):  # the error must not quote it
        raise InvalidArgumentError(
            f"The key in `{field.name}=` must be one word of printable ASCII. Give the key and nothing else."
        )


@attrs.frozen(kw_only=True)
class Access:
    """Where the server listens, and whom it lets in."""

    host: str = attrs.field(
        validator=validators.must_be("a host name or address", lambda x: isinstance(x, str) and x != "")
    )
    port: int = attrs.field(validator=validators.whole_number(0, 65535))
    api_key: str = attrs.field(repr=False, validator=_check_key)
    status_key: str = attrs.field(repr=False, validator=_check_key)
    cert: PathLike | None = attrs.field(validator=optional(_path))
    key: PathLike | None = attrs.field(validator=optional(_path))
    proxy: str | None

    def __attrs_post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError("TLS needs both a certificate and its private key: `cert=` and `key=`.")
        if self.proxy is not None and not _is_https_url(self.proxy):
            raise InvalidArgumentError(f"`proxy=` must be the https:// address that devices use, not {self.proxy!r}.")
        if self.is_public and not self.api_key:
            raise InvalidArgumentError("A server that other machines can reach needs a key: `api_key=`.")
        if self.is_public and not (self.cert or self.proxy):
            raise InvalidArgumentError(
                "A server that other machines can reach needs TLS: `cert=` and `key=`, "
                "or `proxy=URL` if a proxy in front of it provides that."
            )
        if self.status_key and self.status_key == self.api_key:
            raise InvalidArgumentError("Every device has the API key, so the status page needs another one.")

    @property
    def is_public(self) -> bool:
        return self.proxy is not None or not is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_https_url(url: object) -> bool:
    try:
        parts = urllib.parse.urlsplit(str(url))
    except ValueError:
        return False
    return parts.scheme == "https" and bool(parts.hostname) and not (parts.query or parts.fragment)

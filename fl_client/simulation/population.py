"""Splits examples among clients. They wait in a scratch file, so memory does not grow with the data."""

import array
import contextlib
import logging
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import attrs
import numpy as np
from google.protobuf.message import DecodeError

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.common.tensors import STRING, Tensor
from fl_client.datasets.features import FeatureSpec
from fl_client.datasets.provider import DatasetProvider
from fl_client.datasets.selectors import canonical_uri
from fl_client.proto.example_pb2 import SequenceExample
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.formats import MEDIA, STREAM
from fl_client.stores.locations import files_at, split_source
from fl_client.stores.needs import Needs
from fl_client.stores.sources import as_factories, maps_uris

_log = logging.getLogger(__name__)
_SPLITS = "even, dirichlet:ALPHA, column:NAME or files"


class Population(Protocol):
    @property
    def fingerprint(self) -> int:
        """Of the data, so that a simulation is not resumed on other data."""

    def __len__(self) -> int: ...

    def examples_of(self, client: int) -> list[bytes]: ...


def read_examples(source: Any, needs: Needs, warned: set[str]) -> Iterator[bytes]:
    """As the plan's first collection would get them. The store's warnings are logged, unless they are in `warned`."""
    provider = DatasetProvider(needs.stop, needs.limits)
    provider.serve(as_factories(source, needs))
    first_uri = ExampleSelector(collection_uri=next(filter(None, needs.collections), ""))
    with contextlib.closing(
        provider.open(needs.queries[0].example_selector if needs.queries else first_uri)
    ) as examples:
        yield from examples
    for stats in provider.collections().values():
        for warning in stats.warnings:
            if warning not in warned:
                warned.add(warning)
                _log.warning("%s", warning)


def split_examples(
    source: Any, needs: Needs, spool: IO[bytes], *, split: str, label: str, clients: int | None, seed: int
) -> Population:
    source = _only_source(source, needs)
    kind, _, argument = split.partition(":")
    if kind == "files" and not argument:
        return _OneFileEach.at(source, needs, clients)
    if not (split == "even" or kind == "dirichlet" or (kind == "column" and argument)):
        raise InvalidArgumentError(f"The split must be {_SPLITS}, not {split!r}.")
    if clients is None and kind != "column":
        raise InvalidArgumentError("Say how many devices to split the examples among: `clients=N`.")
    if any(query.output_vector_specs for query in needs.queries):
        raise InvalidArgumentError("An example query runs on each device's own table. Give `split='files'`.")
    key = {"even": None, "dirichlet": label, "column": argument}[kind]
    ends, groups, fingerprint = _spool(source, needs, key, spool)
    random = np.random.default_rng(seed)
    if kind == "column":
        owners = _first(groups, clients, f"Column {key!r} has only {groups.max(initial=-1) + 1} different values")
    elif clients is None or len(groups) < clients:
        raise InvalidArgumentError(f"There are {len(groups):,} examples, too few for {clients:,} devices.")
    elif kind == "even":
        owners = random.permutation(len(groups)) % clients
    else:
        owners = _skewed(groups, clients, _concentration(argument), random)
    # A file that is sorted by label must not give each client one label after another.
    order = np.arange(len(owners)) if kind == "column" else random.permutation(len(owners))
    order = order[np.argsort(owners[order], kind="stable")]
    return _Spooled(
        spool, ends, order, np.searchsorted(owners[order], np.arange(owners.max(initial=-1) + 2)), fingerprint
    )


def _only_source(source: Any, needs: Needs) -> Any:
    if not (isinstance(source, Mapping) and maps_uris(source, needs)):
        return source
    source = {uri and canonical_uri(uri): each for uri, each in source.items()}
    collections = [uri and canonical_uri(uri) for uri in needs.collections]
    if unserved := [uri for uri in collections if uri not in source and None not in source]:
        raise InvalidArgumentError(f"The plan reads the collection {unserved[0]!r}. Name that one, or none.")
    key, *others = {uri if uri in source else None for uri in collections} or source
    if others:
        raise InvalidArgumentError("A simulated device has one store for all collections. Give a single source.")
    return source[key]


def _concentration(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (alpha := float(text or 0.5)) < np.inf:
            return alpha
    raise InvalidArgumentError(f"A Dirichlet split takes a positive number, as in dirichlet:0.5, not {text!r}.")


def _first(groups: Tensor, clients: int | None, shortage: str) -> Tensor:
    """The examples of any further groups get the owner -1."""
    if clients is not None and clients > groups.max(initial=-1) + 1:
        raise InvalidArgumentError(f"{shortage}, too few for {clients:,} devices.")
    return groups if clients is None else np.where(groups < clients, groups, -1)


def _skewed(labels: Tensor, clients: int, alpha: float, random: np.random.Generator) -> Tensor:
    """Each label is shared out in proportions drawn from a Dirichlet distribution. No client stays empty."""
    owners = np.empty(len(labels), int)
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        owners[members] = random.choice(clients, len(members), p=random.dirichlet(np.full(clients, alpha)))
    counts = np.bincount(owners, minlength=clients)
    candidates = iter(random.permutation(len(owners)).tolist())
    for empty in np.flatnonzero(counts == 0):
        spare = next(index for index in candidates if counts[owners[index]] > 1)
        counts[owners[spare]] -= 1
        owners[spare] = empty
    return owners


def _spool(source: Any, needs: Needs, key: str | None, spool: IO[bytes]) -> tuple[Tensor, Tensor, int]:
    """Where each example ends, the number of its value of `key`, and a checksum of it all."""
    is_extra = key is not None and needs.features is not None and key not in {each.name for each in needs.features}
    if is_extra and key and needs.features is not None:
        extra = FeatureSpec(name=key, dtype=STRING, shape=(), layout="fixed", required=True)
        needs = attrs.evolve(needs, features=[*needs.features, extra])
    ends, groups, checksum = array.array("q", [0]), array.array("q"), 0
    numbers: dict[bytes, int] = {}
    for example in read_examples(source, needs, set()):
        value, kept = (b"", example) if key is None else _value_of(key, example, len(ends), removes=is_extra)
        groups.append(numbers.setdefault(value, len(numbers)))
        ends.append(ends[-1] + spool.write(kept))
        checksum = zlib.crc32(example, checksum)
    spool.flush()
    return np.array(ends), np.array(groups, int), checksum


def _value_of(key: str, example: bytes, number: int, *, removes: bool) -> tuple[bytes, bytes]:
    with contextlib.suppress(DecodeError):
        parsed = SequenceExample.FromString(example)  # an Example is one without sequences
        if key in (features := parsed.context.serialized):
            return (
                (features.pop(key), parsed.SerializeToString(deterministic=True))
                if removes
                else (features[key], example)
            )
    raise ExampleIteratorError(
        f"Example {number} has no feature {key!r} to split by. Name another with `split=` or `label=`."
    )


@attrs.frozen
class _Spooled:
    _spool: IO[bytes]
    _ends: Tensor
    _order: Tensor
    _starts: Tensor
    fingerprint: int

    def __len__(self) -> int:
        return len(self._starts) - 1

    def examples_of(self, client: int) -> list[bytes]:
        spans = (
            self._ends[index : index + 2] for index in self._order[self._starts[client] : self._starts[client + 1]]
        )
        return [os.pread(self._spool.fileno(), end - start, start) for start, end in spans]


@attrs.frozen
class _OneFileEach:
    _sources: Sequence[str]
    _needs: Needs
    fingerprint: int
    _warned: set[str] = attrs.Factory(set)

    @classmethod
    def at(cls, source: Any, needs: Needs, clients: int | None) -> "_OneFileEach":
        places = source if isinstance(source, list | tuple) else [source]
        if not all(isinstance(place, str | os.PathLike) for place in places):
            raise InvalidArgumentError("The split 'files' needs a folder, a glob or a list of paths as the examples.")
        files = [
            (path, text[len(location) :])
            for text in map(os.fspath, places)
            for location in split_source(text)[:1]
            for path in _clients_files(location)
        ]
        if clients is not None and clients > len(files):
            raise InvalidArgumentError(f"There are {len(files):,} files, too few for {clients:,} devices.")
        listing = repr([(path.name, path.stat().st_size) for path, _ in files[:clients]])
        return cls([f"{path}{options}" for path, options in files[:clients]], needs, zlib.crc32(listing.encode()))

    def __len__(self) -> int:
        return len(self._sources)

    def examples_of(self, client: int) -> list[bytes]:
        return list(read_examples(self._sources[client], self._needs, self._warned))


def _clients_files(location: str) -> list[Path]:
    files = files_at(location)
    if (kind := files[0][1]) in (MEDIA, STREAM):
        raise InvalidArgumentError(f"The split 'files' cannot take {kind.name}. Use the split even or dirichlet.")
    return [path for path, _ in files]

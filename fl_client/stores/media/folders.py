"""The rows of a folder of pictures or sounds."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.files import reason
from fl_client.common.tensors import INT64, STRING
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.media import pictures
from fl_client.stores.media.files import BadFileError, Kind, check_signature, kind_of
from fl_client.stores.media.labels import Classes, Roles
from fl_client.stores.media.sounds import Sound
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted, expectations
from fl_client.stores.tables.rows import Header, Rows


def read(location: Path, paths: Sequence[Path], options: Options, wanted: Wanted) -> Rows:
    """`location` is the folder, or a glob, in which case a file's class is the folder right above it."""
    origin, is_folder = str(location), location.is_dir()
    kind = _only_kind(paths, origin)
    files = {
        path: path.relative_to(location).parent.parts if is_folder else (path.absolute().parent.name,)
        for path in paths
        if kind_of(path)
    }
    if others := len(paths) - len(files):
        wanted.tally.warn_once(
            origin, f"{origin} has {others:,} file(s) that are not read. Only PNG, JPEG, GIF, BMP, WebP and WAV are."
        )
    roles = _roles(wanted.features, kind, options, origin, has_classes=any(files.values()))
    header = Header(origin, [feature.name for feature in (roles.content, roles.label) if feature])
    labels: dict[tuple[str, ...], list[Any]] = {folders: [] for folders in files.values()}
    if roles.label:  # all at the start, since the plan may stop before it meets the odd one
        classes = Classes(roles.label, options.classes, origin)
        labels = {folders: [classes.label_of(folders)] for folders in labels}
    decoder = roles.content and _Decoder(roles.content, kind, options.scale, wanted, origin)
    for number, path in enumerate(sorted(files, key=lambda path: _shuffled(*files[path], path.name)), 1):
        try:
            yield header, number, [decoder.cell(path), *labels[files[path]]] if decoder else labels[files[path]]
        except BadFileError as error:
            # The folder's name is the example's label, which stays out of messages.
            place = location.joinpath(*["*"] * len(files[path]), path.name) if is_folder else f"{path.name} in {origin}"
            wanted.tally.reject(f"{place} {error}.")


def _shuffled(*names: str) -> bytes:
    """A sort key that mixes the classes, in the same way in every pass, and wherever the folder is."""
    return hashlib.blake2s(os.fsencode("/".join(names))).digest()


def _only_kind(paths: Sequence[Path], origin: str) -> Kind:
    kind, *others = set(filter(None, map(kind_of, paths)))
    if others:
        raise ExampleIteratorError(f"{origin} mixes pictures and sounds. Choose one kind with a glob, such as */*.wav.")
    return kind


def _roles(
    features: Sequence[FeatureSpec] | None, kind: Kind, options: Options, origin: str, *, has_classes: bool
) -> Roles:
    if features is not None and not any(feature.is_inferred for feature in features):
        return Roles.among(features, options.label, origin)
    content = FeatureSpec(name=kind, dtype=STRING, shape=(), layout="fixed", required=True)
    label = attrs.evolve(content, name=options.label or "label", dtype=INT64 if options.classes else STRING)
    return Roles(content, label if has_classes else None)


class _Decoder:
    """Makes a feature's cell of each file."""

    def __init__(self, feature: FeatureSpec, kind: Kind, scale: float | None, wanted: Wanted, origin: str) -> None:
        if scale is not None and feature.dtype.kind != "f":
            raise ExampleIteratorError(
                f"The option scale is for a float feature, but the plan reads {expectations([feature])}. Remove it."
            )
        self._feature, self._kind, self._scale, self._origin = feature, kind, scale or 1, origin
        self._limits, self._skips = wanted.limits, wanted.tally.skips
        self._rates: set[int] = set()

    def cell(self, path: Path) -> Any:
        content = self._content(path)
        check_signature(content, self._kind)
        if self._feature.dtype == STRING:
            if self._skips:  # or the graph's decoder would end the run
                self._check(content)
            return content
        if self._kind == "image":
            return pictures.pixels(content, self._feature, self._scale, self._limits)
        sound = Sound.parse(content)
        self._rates.add(sound.rate)
        if len(self._rates) > 1:
            raise ExampleIteratorError(
                f"{self._origin} has sounds of different sample rates. Convert them all to the model's."
            )
        return sound.samples(self._feature, self._scale)

    def _check(self, content: bytes) -> None:
        if self._kind == "image":
            pictures.check(content, self._limits)
        else:
            Sound.parse(content)

    def _content(self, path: Path) -> bytes:
        try:
            if path.stat().st_size > self._limits.example_bytes:
                raise BadFileError(self._limits.exceeded("example_bytes"))
            if not path.is_file():
                raise BadFileError("is no regular file")
            return path.read_bytes()
        except OSError as error:
            raise BadFileError(f"cannot be read: {reason(error)}") from None

"""Predictions as rows of CSV or JSON Lines."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from fl_client.common.errors import ExampleIteratorError, InvalidArgumentError
from fl_client.common.tensors import STRING, Tensor
from fl_client.datasets.features import FeatureSpec
from fl_client.plan.validation import invalid
from fl_client.prediction.graph import Output
from fl_client.prediction.model import Batch
from fl_client.proto.example_pb2 import Example, Feature
from fl_client.proto.plan_pb2 import InferenceSpec
from fl_client.reports import answers

Row = dict[str, Any]
"""By column: a text, a number, None, or lists of those."""
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,10}")
_VARYING_SIZE = "The model's output varies in size, which a CSV file's columns cannot. Use --format jsonl."


def kept_feature(name: str) -> FeatureSpec:
    return FeatureSpec(name=name, dtype=STRING, shape=(), layout="fixed", required=True)


def _scores_column(output: Output) -> str:
    return output.name or "output"


def _class_column(output: Output) -> str:
    return f"{output.name}_class" if output.name else "class"


def _column_names(outputs: Sequence[Output], kept: Sequence[str]) -> list[str]:
    names = list(kept)
    for output in outputs:
        names += [_class_column(output), _scores_column(output)] if output.classes else [_scores_column(output)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidArgumentError(f"Two columns would be called {repeated[0]!r}. Rename one, or leave it out.")
    return names


def rows_of(batch: Batch, outputs: Sequence[Output], kept: Sequence[str]) -> Iterator[Row]:
    columns = [[_kept_value(example, name) for example in batch.examples] for name in kept]
    for output, tensor in zip(outputs, batch.outputs, strict=True):
        if output.classes:
            columns.append(_classes(tensor, output.classes))
        columns.append(_plain(tensor))
    names = _column_names(outputs, kept)
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _kept_value(example: bytes, name: str) -> Any:
    try:
        feature = Feature.FromString(Example.FromString(example).features.serialized.get(name, b""))
    except DecodeError:
        feature = Feature()
    values = [*map(_text, feature.strings.values), *feature.ints.values, *_plain(np.array(feature.floats.values, "f"))]
    if len(values) != 1:
        raise ExampleIteratorError(f"An example does not have one value as its {name!r}. Keep another column.")
    return values[0]


def _text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def _plain(tensor: Any) -> list[Any]:
    """As lists. A float gets the fewest digits that give it back; NaN and infinity, which JSON lacks, are text."""
    if tensor.dtype == STRING:
        return np.frompyfunc(_text, 1, 1)(tensor).tolist()
    if tensor.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"The model's output is {tensor.dtype}, which a row cannot hold. Use Predictor.")
    if tensor.dtype.kind != "f":
        return tensor.tolist()
    spelled = tensor.astype(str)
    return np.where(np.isfinite(tensor), spelled.astype(float).astype(object), spelled.astype(object)).tolist()


def _classes(scores: Tensor, classes: InferenceSpec.Classes) -> list[Any]:
    """The best class of each row, by name if there are names. None where a score is NaN."""
    axis, names = classes.axis, list(classes.names)
    count = scores.shape[axis] if 0 < axis < scores.ndim else 2 if axis == 0 else 0
    if not count or scores.dtype.kind not in "biuf" or len(names) not in (0, count):
        raise invalid("its classes do not fit its model's output")
    if axis:
        numbers, is_unknown = scores.argmax(axis), np.isnan(scores).any(axis)
    else:
        scores = scores[..., 0] if scores.ndim > 1 and scores.shape[-1] == 1 else scores
        numbers, is_unknown = (scores > classes.threshold).astype(int), np.isnan(scores)
    return np.array([*(names or range(count)), None], object)[np.where(is_unknown, count, numbers)].tolist()


class JsonLines:
    file_start = b""

    def __init__(self, outputs: Sequence[Output], kept: Sequence[str]) -> None:
        _column_names(outputs, kept)

    def lines(self, rows: Iterator[Row]) -> str:
        return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows)


class Csv:
    """A column for each value. The first row sets the header."""

    file_start = codecs.BOM_UTF8
    """Excel needs it to read UTF-8."""

    def __init__(self, outputs: Sequence[Output], kept: Sequence[str]) -> None:
        _column_names(outputs, kept)
        if any(output.shape is not None and -1 in output.shape for output in outputs):
            raise InvalidArgumentError(_VARYING_SIZE)
        self._class_names = {
            _scores_column(each): each.classes.names for each in outputs if each.classes and each.classes.axis
        }
        self._kept = kept
        self._header: list[str] = []

    def lines(self, rows: Iterator[Row]) -> str:
        lines = []
        for row in rows:
            # A store gives a whole number as its digits, which need no guard: a spreadsheet shows them unchanged.
            row |= {name: int(row[name]) for name in self._kept if _PLAIN_NUMBER.fullmatch(str(row[name]))}
            flat = {name: np.ravel(np.array(value, object)).tolist() for name, value in row.items()}
            cells = [cell for values in flat.values() for cell in values]
            if not self._header:
                self._header = [each for name, values in flat.items() for each in self._headings(name, len(values))]
                lines.append(_csv_line(self._header))
            if len(cells) != len(self._header):
                raise InvalidArgumentError(_VARYING_SIZE)
            lines.append(_csv_line(cells))
        return "".join(lines)

    def _headings(self, column: str, count: int) -> list[str]:
        names = self._class_names.get(column, ())
        return [column] if count == 1 else [f"{column}_{x}" for x in (names if len(names) == count else range(count))]


def _csv_line(cells: Sequence[Any]) -> str:
    return answers.as_csv(cells, []).decode("utf-8-sig")


FORMATS: dict[str, type[Csv] | type[JsonLines]] = {"csv": Csv, "jsonl": JsonLines}

"""Ops on strings."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import FLOAT32, INT32, INT64, STRING, DType, Tensor, string_scalar, strings
from fl_client.runtime.ir import text_bytes
from fl_client.runtime.kernels import features
from fl_client.runtime.kernels.reductions import axis_tuple
from fl_client.runtime.kernels.registry import DATA, computes
from fl_client.runtime.sizes import POINTER_BYTES

_INTEGER = re.compile(rb"\s*-?\d+\s*")
_DECIMAL = re.compile(rb"\s*[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)\s*", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"\s*[-+]?0x[0-9a-f]+\s*", re.IGNORECASE)


def each(function: Callable[..., Any], *tensors: Tensor, dtype: DType = STRING) -> Tensor:
    """Applies `function` element by element, with broadcasting."""
    aligned = np.broadcast_arrays(*tensors) if len(tensors) > 1 else tensors
    results = map(function, *(tensor.ravel().tolist() for tensor in aligned))
    return np.fromiter(results, dtype, aligned[0].size).reshape(aligned[0].shape)


def check_text_size(limits: Limits, *parts: Tensor, extra_each: int = 0) -> None:
    """Holds the joined parts, which broadcast together, to the limit. The allocator of strings knows none."""
    count = math.prod(np.broadcast_shapes(*(part.shape for part in parts)))
    limits.check_tensor(
        count * extra_each + sum(count // part.size * sum(map(len, part.flat)) for part in parts if count)
    )


def _characters(text: bytes) -> str:
    return text.decode(errors="replace")


@computes("StringLower", takes=["encoding"])
def lower(x: Tensor, *, encoding: str = "") -> Tensor:
    return each((lambda text: _characters(text).lower().encode()) if encoding else bytes.lower, x)


@computes("StringUpper", takes=["encoding"])
def upper(x: Tensor, *, encoding: str = "") -> Tensor:
    return each((lambda text: _characters(text).upper().encode()) if encoding else bytes.upper, x)


@computes("StringStrip")
def strip(x: Tensor) -> Tensor:
    return each(bytes.strip, x)


@computes("StringLength", takes=["unit"])
def length(x: Tensor, *, unit: str = "BYTE") -> Tensor:
    return each(len if unit == "BYTE" else lambda text: len(_characters(text)), x, dtype=INT32)


@computes("Substr", takes=["unit"])
def substring(x: Tensor, positions: Tensor, lengths: Tensor, *, unit: str = "BYTE") -> Tensor:
    def cut(text: bytes, position: int, count: int) -> bytes:
        units = text if unit == "BYTE" else text.decode(errors="surrogateescape")
        if abs(position) > len(units):
            raise KernelError("a position lies outside its string")
        part = units[position:][: None if count < 0 and unit == "BYTE" else max(count, 0)]
        return part if isinstance(part, bytes) else text_bytes(part)

    return each(cut, x, positions, lengths)


@computes("StringJoin", takes=["limits", "separator"])
def join(*parts: Tensor, limits: Limits, separator: str = "") -> Tensor:
    check_text_size(limits, *parts, extra_each=len(separator) * len(parts))
    return each(lambda *texts: text_bytes(separator).join(texts), *parts)


@computes("_Concatenate", "Add", "AddV2", when=lambda attributes: attributes.get("T") == STRING, takes=["limits"])
def concatenate(x: Tensor, y: Tensor, *, limits: Limits) -> Tensor:
    return join(x, y, limits=limits)


@computes("ReduceJoin", shaped_by=["axes"], takes=["limits", "keep_dims", "separator"])
def reduce_join(x: Tensor, axes: Tensor, *, limits: Limits, keep_dims: bool = False, separator: str = "") -> Tensor:
    check_text_size(limits, x, extra_each=len(separator))
    reduced = axis_tuple(axes, x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    # The first axis listed is joined first, so it varies fastest.
    ordered = x.transpose(*kept, *(axes.ravel().tolist()[::-1] if x.ndim else ()))
    shape = [1 if axis in reduced else x.shape[axis] for axis in (range(x.ndim) if keep_dims else kept)]
    rows = ordered.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in reduced))
    return strings(map(text_bytes(separator).join, rows.tolist()), shape)


def _as_sparse(rows: Sequence[Sequence[bytes]]) -> tuple[Tensor, Tensor, Tensor]:
    lengths = np.fromiter(map(len, rows), INT64, len(rows))
    shape = np.array([len(rows), lengths.max(initial=0)], INT64)
    return features.coordinates(lengths), strings(itertools.chain(*rows)), shape


@computes("StringSplitV2", shaped_by=DATA, takes=["maxsplit"], returns_many=True)
def split(x: Tensor, separator: Tensor, *, maxsplit: int = -1) -> tuple[Tensor, Tensor, Tensor]:
    return _as_sparse([text.split(separator.item() or None, maxsplit if maxsplit > 0 else -1) for text in x.tolist()])


@computes("StringSplit", shaped_by=DATA, takes=["skip_empty"], returns_many=True)
def split_at_any(x: Tensor, delimiters: Tensor, *, skip_empty: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """Each byte of `delimiters` separates; with none, each byte is a token."""
    if not (separators := delimiters.item()):
        return _as_sparse([[bytes([byte]) for byte in text] for text in x.tolist()])
    unified = bytes.maketrans(separators, separators[:1] * len(separators))
    rows: list[list[bytes]] = [text.translate(unified).split(separators[:1]) if text else [] for text in x.tolist()]
    return _as_sparse([list(filter(None, row)) for row in rows] if skip_empty else rows)


@computes(
    "StringNGrams",
    shaped_by=DATA,
    takes=["limits", "separator", "ngram_widths", "left_pad", "right_pad", "pad_width", "preserve_short_sequences"],
    returns_many=True,
)
def n_grams(
    tokens: Tensor,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
    limits: Limits,
) -> tuple[Tensor, Tensor]:
    longest = max(map(len, (*tokens.flat, left_pad, right_pad))) + len(separator) + POINTER_BYTES
    widths = [*ngram_widths, 2 * pad_width if preserve_short_sequences else 0]
    limits.check_tensor(sum((tokens.size + len(splits) * width) * width * longest for width in widths))

    def padded(row: list[bytes], count: int) -> list[bytes]:
        return [text_bytes(left_pad)] * count + row + [text_bytes(right_pad)] * count

    def grams(row: list[bytes]) -> list[bytes]:
        found: list[list[bytes]] = []
        for width in ngram_widths:
            extended = padded(row, width - 1 if pad_width < 0 else min(pad_width, width - 1))
            found += (extended[start : start + width] for start in range(len(extended) - width + 1))
        if preserve_short_sequences and row and not found:
            found = [padded(row, pad_width)]
        return list(map(text_bytes(separator).join, found))

    rows = [grams(tokens[start:end].tolist()) if tokens.size else [] for start, end in itertools.pairwise(splits)]
    return strings(itertools.chain(*rows)), features.row_splits(np.array(list(map(len, rows)), INT64), splits.dtype)


@functools.lru_cache(maxsize=64)
def _regex(pattern: bytes) -> Any:
    """Compiles with RE2, which is TensorFlow's dialect and never takes exponential time."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise KernelError("the pattern is not a valid RE2 expression") from None


def _replace(x: Tensor, pattern: bytes, rewrite: bytes, replace_global: bool, limits: Limits) -> Tensor:
    regex = _regex(pattern)
    pieces = re.split(rb"\\([0-9\\])", rewrite)  # text and escapes in turn

    total = 0

    def replaced(text: bytes) -> bytes:
        nonlocal total
        parts, done, previous_end = [], 0, -1
        for match in itertools.islice(regex.finditer(text), None if replace_global else 1):
            start, end = match.span()
            # RE2 allows no empty match where the last one ended, nor inside a character.
            if start == end and (start == previous_end or (text[start : start + 1] and text[start] & 0xC0 == 0x80)):
                continue
            parts.append(text[done:start])
            for position, piece in enumerate(pieces):
                parts.append((match.group(int(piece)) or b"") if position % 2 and piece != b"\\" else piece)
            done = previous_end = end
        limits.check_tensor(total := total + sum(map(len, parts)))
        return b"".join([*parts, text[done:]])

    return each(replaced, x)


@computes("RegexReplace", takes=["limits", "replace_global"])
def regex_replace(
    x: Tensor, pattern: Tensor, rewrite: Tensor, *, limits: Limits, replace_global: bool = True
) -> Tensor:
    return _replace(x, pattern.item(), rewrite.item(), replace_global, limits)


@computes("StaticRegexReplace", takes=["limits", "pattern", "rewrite", "replace_global"])
def static_regex_replace(
    x: Tensor, *, pattern: str, rewrite: str, limits: Limits, replace_global: bool = True
) -> Tensor:
    return _replace(x, text_bytes(pattern), text_bytes(rewrite), replace_global, limits)


@computes("RegexFullMatch")
def regex_full_match(x: Tensor, pattern: Tensor) -> Tensor:
    regex = _regex(pattern.item())
    return each(lambda text: regex.fullmatch(text) is not None, x, dtype=np.dtype(bool))


@computes("StaticRegexFullMatch", takes=["pattern"])
def static_regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    return regex_full_match(x, string_scalar(text_bytes(pattern)))


def _parse_integer(text: bytes) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError
    return int(text)


def _parse_float(text: bytes) -> float:
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    if not _DECIMAL.fullmatch(text):
        raise ValueError
    return float(text)


@computes("StringToNumber", takes=["out_type"])
def to_number(x: Tensor, *, out_type: DType = FLOAT32) -> Tensor:
    try:
        return each(_parse_float if out_type.kind == "f" else _parse_integer, x, dtype=out_type)
    except (ValueError, OverflowError):
        raise KernelError(f"a string is not a number that fits {out_type}") from None


@computes("AsString", takes=["limits", "precision", "scientific", "shortest", "width", "fill"])
def as_string(
    x: Tensor,
    *,
    limits: Limits,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Tensor:
    limits.check_tensor(x.size * max(width, precision))
    if x.dtype.kind == "b":
        return each(lambda flag: b"true" if flag else b"false", x)
    if x.dtype == STRING:
        return each(lambda text: text.rjust(width), x)
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise KernelError(f"{fill!r} is not a fill character")
    style = "d" if x.dtype.kind in "iu" else "g" if shortest else "e" if scientific else "f"
    template = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{style}".encode()
    return each(lambda number: template % number, x)


def _shown(x: Tensor, edge: int, depth: int = 0) -> str:
    """As tf.print shows a tensor, with `edge` entries at each end of a dimension."""
    if x.ndim:
        rows = [_shown(x[row, ...], edge, depth + 1) for row in range(len(x))]
        if 0 <= 2 * edge < len(rows):
            rows[edge : len(rows) - edge] = ["..."]
        separator = "\n" * (x.ndim - 1) + " " * (depth + 1) if x.ndim > 1 else " "
        return f"[{separator.join(rows)}]"
    if x.dtype == STRING:
        return f'"{_characters(x.item())}"'
    if x.dtype.kind != "f":
        return str(int(x))
    brief = f"{x.item():.6g}"
    return brief if x.dtype.type(brief) == x else f"{x.item():.9g}"


@computes("StringFormat", takes=["template", "placeholder", "summarize"])
def format_(*inputs: Tensor, template: str = "%s", placeholder: str = "%s", summarize: int = 3) -> Tensor:
    first, *rest = template.split(placeholder)
    filled = (_shown(x, summarize) + text for x, text in zip(inputs, rest, strict=True))
    return string_scalar(text_bytes(first + "".join(filled)))


@computes("DecodeRaw", shaped_by=DATA, takes=["out_type", "little_endian"])
def decode_raw(x: Tensor, *, out_type: DType, little_endian: bool = True) -> Tensor:
    texts = x.ravel().tolist()
    sizes = set(map(len, texts)) or {0}
    if len(sizes) > 1 or min(sizes) % out_type.itemsize:
        raise KernelError(f"the strings must have one length, a multiple of {out_type.itemsize}")
    flat = np.frombuffer(b"".join(texts), out_type.newbyteorder("<" if little_endian else ">"))
    return flat.astype(out_type).reshape(*x.shape, min(sizes) // out_type.itemsize)


def _plain_utf8(attributes: Any) -> bool:
    encoding = attributes.get("input_encoding", attributes.get("output_encoding", ""))
    defaults = (attributes.get("errors", "replace"), attributes.get("replacement_char", 0xFFFD)) == ("replace", 0xFFFD)
    return encoding.upper() in ("UTF-8", "UTF8") and defaults and not attributes.get("replace_control_characters")


@computes("UnicodeDecode", shaped_by=DATA, when=_plain_utf8, takes=["Tsplits"], returns_many=True)
def unicode_decode(x: Tensor, *, Tsplits: DType = INT64) -> tuple[Tensor, Tensor]:
    texts = list(map(_characters, x.ravel().tolist()))
    lengths = np.array(list(map(len, texts)), INT64)
    return features.row_splits(lengths, Tsplits), np.fromiter(map(ord, "".join(texts)), INT32)


@computes("UnicodeEncode", when=_plain_utf8)
def unicode_encode(code_points: Tensor, splits: Tensor) -> Tensor:
    valid = (code_points >= 0) & (code_points <= 0x10FFFF) & ((code_points < 0xD800) | (code_points > 0xDFFF))
    text = "".join(map(chr, np.where(valid, code_points, 0xFFFD).tolist()))
    return strings(text[start:end].encode() for start, end in itertools.pairwise(splits.tolist()))

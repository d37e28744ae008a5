"""Tells pictures and sounds from other files."""

import re
from pathlib import Path
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["image", "audio"]
_KINDS: dict[str, Kind] = dict.fromkeys((".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".webp"), "image")
_KINDS |= {".wav": "audio", ".wave": "audio"}
_SIGNATURES = {"image": rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8|BM|RIFF....WEBP", "audio": rb"RIFF....WAVE"}


class BadFileError(Exception):
    """Says what is wrong with a file, as the end of a sentence about it."""


def kind_of(path: Path) -> Kind | None:
    return _KINDS.get(path.suffix.lower())


def check_signature(content: bytes, kind: Kind) -> None:
    if not re.match(_SIGNATURES[kind], content, re.DOTALL):
        raise BadFileError("is no WAV file" if kind == "audio" else "is no PNG, JPEG, GIF, BMP or WebP file")

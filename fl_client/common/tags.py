"""Tags such as `region:eu,tier:a`, by which a device picks endpoints and a server picks nodes."""

import re

from fl_client.common.errors import InvalidArgumentError

_TAG = re.compile(r"([\w.-]+)\s*:\s*([\w./-]+)")


def parse_tags(text: str) -> frozenset[str]:
    """The tags in a text. Letter case and spaces around the parts do not count."""
    if not isinstance(text, str):
        raise InvalidArgumentError(f"Tags are one text, as in region:eu,tier:a, not {type(text).__name__}.")
    tags = set()
    for part in text.split(",") if text.strip() else []:
        if not (tag := _TAG.fullmatch(part.strip())):
            raise InvalidArgumentError(
                f"The tag {part.strip()!r} in {text!r} is malformed. Write NAME:VALUE, as in region:eu,tier:a."
            )
        tags.add(f"{tag[1]}:{tag[2]}".casefold())
    return frozenset(tags)

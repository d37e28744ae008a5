"""Which URLs a device talks to, and the endpoints that it can start at."""

import ipaddress
import re
import urllib.parse
from collections.abc import Sequence

from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tags import parse_tags

_AUTHORITY = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?")


def origin(url: str) -> str:
    """All of a URL that may be shown or stored: its path and query can hold tokens, and the keys of slices."""
    parts = urllib.parse.urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def is_loopback(url: str) -> bool:
    host = urllib.parse.urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def objection(url: str, *, allow_loopback: bool) -> str | None:
    """Why `url` may not be used. A remote server must not be able to point a device at its own local services."""
    try:
        parts = urllib.parse.urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.port != 0 and _AUTHORITY.fullmatch(parts.netloc)
    except ValueError:
        is_whole = False
    if not (is_whole and url.isprintable()):
        return "a URL that is not of the form https://HOST[:PORT][/PATH]"
    if is_loopback(url):
        return None if allow_loopback else f"{origin(url)}, which is the device itself"
    return f"{origin(url)}, which is not encrypted" if parts.scheme == "http" else None


def endpoints_for(servers: str | Sequence[str], tags: str) -> list[str]:
    """The URLs of those `URL[#TAGS]` that have all of `tags`, in their order."""
    wanted, chosen, offered = parse_tags(tags), [], set[str]()
    for server in [servers] if isinstance(servers, str) else servers:
        url, _, text = server.strip().partition("#")
        if problem := "a URL with a query" if "?" in url else objection(url, allow_loopback=True):
            raise InvalidArgumentError(f"The server is given as {problem}. Use https://HOST, or http://localhost:PORT.")
        offered |= (own := parse_tags(text))
        if wanted <= own:
            chosen.append(url)
    if not chosen:
        raise InvalidArgumentError(
            f"No endpoint has the tags {','.join(sorted(wanted))}; theirs are {', '.join(sorted(offered)) or 'none'}. "
            "Tag one, as in https://eu.example.org#region:eu."
            if wanted
            else "Give the URL of a server."
        )
    return list(dict.fromkeys(chosen))

"""The frame and the look that all pages share. Functions here take plain text and escape it, except for sections."""

import time
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import attrs

from fl_client.common.publishing import publish_file
from fl_client.reports import words

SUMMARY = "Summary"
"""The section that needs no heading."""
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --faint: #59636e; --rule: #dde1e6; --panel: #f4f6f8;
  --first: #0b6cb8; --second: #b8560b; --succeeded: #1a7f5a; --unfinished: #d9a521; --failed: #c62f3b }
@media (prefers-color-scheme: dark) { :root { --page: #14171c; --ink: #e6e9ed; --faint: #9ba5b0; --rule: #333a44;
  --panel: #1e232b; --first: #62b0f0; --second: #f0a35e; --succeeded: #3aa880; --unfinished: #e8c558;
  --failed: #f5717b } }
body { font: 15px/1.5 system-ui, sans-serif; background: var(--page); color: var(--ink); max-width: 1100px;
  margin: 1.5em auto 3em; padding: 0 16px; overflow-wrap: break-word }
h1 { font-size: 1.6em; line-height: 1.2; margin: 0 } h2 { font-size: 1.2em; margin: 2em 0 .5em }
p, ul { max-width: 52em; margin: .5em 0 } a, summary { color: var(--first); cursor: pointer }
.note, summary { font-size: 13px } .note { color: var(--faint); max-width: none }
.summary { background: var(--panel); border-radius: 8px; padding: .7em 1.1em; margin: 1em 0 }
.lead { font-size: 1.2em; font-weight: 600; line-height: 1.35 }
.summary p { max-width: none } .warning { border-left: 4px solid var(--failed); padding-left: .7em }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); gap: 1em 2em }
figure { margin: .5em 0; min-width: 0 } figcaption, caption { font-weight: 600; text-align: left }
figure > svg { display: block; max-width: 440px; overflow: visible } svg text { font-size: 12px; fill: var(--faint) }
.first { color: var(--first) } .second { color: var(--second) } .succeeded { color: var(--succeeded) }
.unfinished { color: var(--unfinished) } .failed { color: var(--failed) }
.key { margin-right: 1em; font-size: 13px; white-space: nowrap }
.table { overflow-x: auto; margin: 1em 0 } table { border-collapse: collapse; font-size: 14px; min-width: 50% }
th { color: var(--faint); font-weight: 500; vertical-align: bottom; max-width: 12em }
td { vertical-align: top; max-width: 34em } td.long { overflow-wrap: anywhere; min-width: 8em }
th, td { border-bottom: 1px solid var(--rule); padding: 5px 20px 5px 0; text-align: left }
th:last-child, td:last-child { padding-right: 0 } summary { padding: 6px 0 }
.number { text-align: right; font-variant-numeric: tabular-nums } td.number, td.short { white-space: nowrap }
.table:has(details:not([open])) .folded { display: none }
@media (max-width: 860px) { .lead { font-size: 1.1em } table { width: 100% } td { overflow-wrap: anywhere }
  .wide, .wide caption, .wide tbody { display: block } .wide thead, .wide td:empty { display: none }
  .wide tr { display: flex; flex-wrap: wrap; gap: 0 1em; padding: 6px 0; border-bottom: 1px solid var(--rule) }
  .wide td { border: 0; padding: 0; text-align: left; white-space: normal } .wide td:first-child { width: 100% }
  .wide td::before { content: attr(data-name) ": "; color: var(--faint); font-weight: 400 }
  .wide td:first-child { font-weight: 600; max-width: none } }
"""


@attrs.frozen
class Summary:
    """What a page says in words, before any chart."""

    facts: Sequence[str] = ()
    """The first is the answer that the reader came for."""
    warnings: Sequence[str] = ()

    def __add__(self, other: "Summary") -> "Summary":
        return Summary([*self.facts, *other.facts], [*self.warnings, *other.warnings])

    def as_lines(self) -> list[str]:
        return [*self.facts[:1], *self.warnings, *self.facts[1:]]

    def as_html(self) -> str:
        styles = ["lead", *["warning"] * len(self.warnings), *[""] * len(self.facts[1:])]
        return f'<div class="summary">{"".join(map(paragraph, self.as_lines(), styles))}</div>'


def paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>' if text else ""


def note(text: str) -> str:
    return paragraph(text, "note")


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def link(text: str, address: str) -> str:
    return f'<a href="{escape(address)}">{escape(text)}</a>'


def page(title: str, sections: Mapping[str, str], refresh_seconds: int | None = None, controls: str = "") -> bytes:
    """The sections' contents and `controls` are HTML. An empty section is left out."""
    head = [
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f'<meta http-equiv="refresh" content="{refresh_seconds}">' if refresh_seconds else "",
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
    ]
    body = [
        f'<h1>{escape(title)}</h1><p class="note">As of {escape(words.date(time.time()))}. {controls}</p>',
        *(html if name == SUMMARY else f"<h2>{escape(name)}</h2>{html}" for name, html in sections.items() if html),
    ]
    return f'<!doctype html><html lang="en">{"".join(head + body)}</html>'.encode(errors="replace")


def write_page(path: Path, title: str, sections: Mapping[str, str]) -> None:
    publish_file(path, page(title, sections))

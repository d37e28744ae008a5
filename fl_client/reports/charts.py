"""Tables and SVG plots for a page that needs no script and no other file. All text is escaped here."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from fl_client.common.publishing import publish_file

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666", "#000000")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 460, 240, 58, 36, 12
_MOST_DOTS = 60
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #222; max-width: 1000px; margin: 2em auto; padding: 0 1em }
h2 { border-bottom: 1px solid #ddd; margin-top: 1.6em }
figure { display: inline-block; vertical-align: top; margin: 0 1.5em 1em 0; width: 460px; max-width: 100% }
figcaption { font-weight: 600; overflow-wrap: anywhere } svg text { font-size: 12px; fill: #444 }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 0.8em 0; font-size: 14px }
caption { caption-side: bottom; text-align: left }
th, td { border-bottom: 1px solid #eee; padding: 3px 14px 3px 0; text-align: left; overflow-wrap: break-word }
.number { text-align: right; white-space: nowrap } .key { margin-right: 1em; font-size: 13px; white-space: nowrap }
"""


def page(title: str, sections: Mapping[str, str], refresh_seconds: int | None = None) -> bytes:
    body = "".join(f"<h2>{escape(name)}</h2>{content or '<p>None.</p>'}" for name, content in sections.items())
    head = [
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f'<meta http-equiv="refresh" content="{refresh_seconds}">' if refresh_seconds else "",
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
    ]
    document = f'<!doctype html><html lang="en">{"".join(head)}<h1>{escape(title)}</h1>{body}</html>'
    return document.encode(errors="replace")


def write_page(path: Path, title: str, sections: Mapping[str, str]) -> None:
    publish_file(path, page(title, sections))


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,d}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], most: int = 50) -> str:
    if not rows:
        return ""
    are_numeric = (any(isinstance(cell, int | float) for cell in column) for column in zip(*rows, strict=True))
    styles = [' class="number"' if is_numeric else "" for is_numeric in are_numeric]

    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (_number(cell) if isinstance(cell, int | float) else escape(str(cell or "")) for cell in cells)
        return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for text, style in zip(texts, styles, strict=True))}</tr>"

    rest = f"<caption>and {len(rows) - most:,} more</caption>" if len(rows) > most else ""
    return f"<table>{rest}{line('th', headings)}{''.join(line('td', row) for row in rows[:most])}</table>"


def _figure(title: str, height: float, shapes: Sequence[str], legend: str = "") -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>'
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}{legend}</figure>"


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def bars(title: str, values: Sequence[tuple[str, float]], error: float = 0) -> str:
    """With an `error`, each bar has a whisker that reaches so far to either side."""
    start, pitch, shapes = 190, 24, []
    values = [(label, value) for label, value in values if math.isfinite(value)]
    low = min([0, *(value - error for _, value in values)])
    span = max([0, *(value + error for _, value in values)]) - low or 1

    def at(value: float) -> float:
        return start + (value - low) / span * (_WIDTH - start - 70)

    for row, (label, value) in enumerate(values):
        (left, right), top = sorted([at(0), at(value)]), row * pitch + 6
        whisker = f"M{at(value - error):.1f} {top + 4}v10m0 -5H{at(value + error):.1f}m0 -5v10"
        shapes += [
            _text(start - 6, top + 13, label if len(label) <= 26 else f"{label[:25]}…", "end"),
            f'<rect x="{left:.1f}" y="{top}" width="{right - left:.1f}" height="18" fill="{_COLORS[0]}"/>',
            f'<path class="error" d="{whisker}" fill="none" stroke="#000"/>' if error else "",
            _text(max(right, at(value + error)) + 6, top + 13, _number(value), "start"),
        ]
    return _figure(title, len(values) * pitch + 8, shapes) if values else ""


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that enclose the values; whole ones, if the values are."""
    low, high = min(values), max(values)
    rough = (high - low or abs(high) or 1) / 5
    rough = max(rough, 1) if all(isinstance(value, int) for value in values) else rough
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def lines(title: str, x_label: str, series: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    finite = {name: [(x, y) for x, y in points if math.isfinite(y)] for name, points in series.items()}
    everything = [point for points in finite.values() for point in points]
    if not everything:
        return ""
    xs, ys = (_ticks(values) for values in zip(*everything, strict=True))

    def at(x: float, y: float) -> tuple[float, float]:
        across, up = (x - xs[0]) / (xs[-1] - xs[0]), (y - ys[0]) / (ys[-1] - ys[0])
        width, height = _WIDTH - _LEFT - _MARGIN, _HEIGHT - _BOTTOM - _MARGIN
        return round(_LEFT + across * width, 1), round(_HEIGHT - _BOTTOM - up * height, 1)

    shapes, legend = [_text((_WIDTH + _LEFT) / 2, _HEIGHT - 3, x_label, "middle")], []
    for y in ys:
        _, level = at(xs[0], y)
        shapes += [
            f'<path d="M{_LEFT} {level}H{_WIDTH - _MARGIN}" stroke="#e4e4e4"/>',
            _text(_LEFT - 6, level + 4, _number(y), "end"),
        ]
    shapes += [_text(at(x, ys[0])[0], _HEIGHT - _BOTTOM + 16, _number(x), "middle") for x in xs]
    for index, (name, points) in enumerate(finite.items()):
        color, placed = _COLORS[index % len(_COLORS)], [at(x, y) for x, y in points]
        path = " ".join(f"{x},{y}" for x, y in placed)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2"/>')
        shapes += [
            f'<circle cx="{x}" cy="{y}" r="2.5" fill="{color}"/>' for x, y in placed if len(placed) <= _MOST_DOTS
        ]
        legend.append(f'<span class="key"><span style="color:{color}">●</span> {escape(name)}</span> ')
    return _figure(title, _HEIGHT, shapes, "".join(legend))

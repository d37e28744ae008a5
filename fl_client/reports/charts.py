"""Charts in SVG, whose colours are the page's. All text is escaped here."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape

import attrs

from fl_client.reports import pages, words

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 340, 200, 56, 36, 10
_MOST_DOTS, _MOST_COLUMNS, _LONGEST_LABEL = 30, 50, 36
_LARGEST = 1e300
"""The distance between two values must be finite too."""


@attrs.frozen
class Series:
    name: str
    color: str
    """A class of the page's style."""
    by_round: Mapping[int, float]


def side_by_side(figures: Iterable[str]) -> str:
    content = "".join(figures)
    return f'<div class="figures">{content}</div>' if content else ""


def bars(title: str, values: Sequence[tuple[str, float]], error: float = 0) -> str:
    """With an `error`, each bar has a whisker that reaches so far to either side."""
    pitch, shapes = 34, []
    values = [(label, value) for label, value in values if abs(value) < _LARGEST]
    low = min([0, *(value - error for _, value in values)])
    span = max([0, *(value + error for _, value in values)]) - low or 1

    def at(value: float) -> float:
        return (value - low) / span * _WIDTH

    for row, (label, value) in enumerate(values):
        (left, right), top, figure = sorted([at(0), at(value)]), row * pitch + 21, words.number(value)
        shown = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
        whisker = f"M{at(value - error):.1f} {top}v10m0 -5H{at(value + error):.1f}m0 -5v10"
        shapes += [
            # An inner svg cuts off wide letters before they reach the figure.
            f'<svg width="{_WIDTH - 8 * len(figure) - 6}">{_text(0, top - 4, shown, "start")}</svg>',
            _text(_WIDTH, top - 4, figure, "end"),
            _box(left, top, right - left, 10, "first"),
            f'<path class="error" d="{whisker}" fill="none" stroke="currentColor"/>' if error else "",
        ]
    return _figure(title, len(values) * pitch + 4, shapes) if values else ""


def lines(
    title: str, series: Sequence[Series], *, from_zero: bool = False, write: Callable[[float], str] = words.short_number
) -> str:
    """Counts always start at zero. A line has a gap where its value is not finite."""
    drawn = [(x, y) for each in series for x, y in each.by_round.items() if abs(y) < _LARGEST]
    if not drawn:
        return ""
    values, numbers = [y for _, y in drawn], [x for each in series for x in each.by_round]
    are_counts = all(y == int(y) for y in values)
    axes = _Axes(min(numbers), max(numbers), _ticks([*values, 0] if from_zero or are_counts else values, are_counts))
    shapes = axes.shapes(write)
    for each in series:
        path, follows = [], False
        for x, y in each.by_round.items():
            if is_drawn := abs(y) < _LARGEST:
                point = f"{axes.x(x):.1f} {axes.y(y):.1f}"
                path.append(f"L{point}" if follows else f"M{point}h0")
                if len(each.by_round) <= _MOST_DOTS:
                    centre = f'cx="{axes.x(x):.1f}" cy="{axes.y(y):.1f}"'
                    shapes.append(f'<circle class="{each.color}" {centre} r="3" fill="currentColor"/>')
            follows = is_drawn
        stroke = 'fill="none" stroke="currentColor" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"'
        shapes.append(f'<path class="{each.color}" d="{"".join(path)}" {stroke}/>')
    return _figure(title, _HEIGHT, shapes, series)


def columns(title: str, series: Sequence[Series], write: Callable[[float], str] = words.short_number) -> str:
    """Counts, stacked from zero. Of many rounds, a column shows the mean of several."""
    numbers = sorted({x for each in series for x in each.by_round})
    if not numbers:
        return ""
    step = math.ceil(len(numbers) / _MOST_COLUMNS)
    groups = [numbers[start : start + step] for start in range(0, len(numbers), step)]
    stacks = [[sum(each.by_round.get(x, 0) for x in group) / len(group) for each in series] for group in groups]
    axes = _Axes(numbers[0], numbers[-1], _ticks([0, *map(sum, stacks)], are_whole=True))
    shapes = axes.shapes(write)
    for group, stack in zip(groups, stacks, strict=True):
        left, right, base = axes.x(group[0] - 0.5), axes.x(group[-1] + 0.5), 0.0
        width = min(0.8 * (right - left), 40)
        for each, value in zip(series, stack, strict=True):
            if value:
                top = axes.y(base + value)
                shapes.append(_box((left + right - width) / 2, top, width, axes.y(base) - top, each.color))
            base += value
    present = [each for each in series if any(each.by_round.values())]
    remark = f"A column is the mean of {step:,} rounds." if step > 1 else ""
    return _figure(title, _HEIGHT, shapes, present, remark)


@attrs.frozen
class _Axes:
    first_round: int
    last_round: int
    levels: Sequence[float]

    def x(self, number: float) -> float:
        across = (number - self.first_round + 0.5) / (self.last_round - self.first_round + 1)
        return _LEFT + across * (_WIDTH - _LEFT - _MARGIN)

    def y(self, value: float) -> float:
        up = (value - self.levels[0]) / (self.levels[-1] - self.levels[0])
        return _HEIGHT - _BOTTOM - up * (_HEIGHT - _BOTTOM - _MARGIN)

    def shapes(self, write: Callable[[float], str]) -> list[str]:
        shapes = [_text((_WIDTH + _LEFT - _MARGIN) / 2, _HEIGHT - 3, "Round", "middle")]
        for level in self.levels:
            shapes += [
                f'<path d="M{_LEFT} {self.y(level):.1f}H{_WIDTH - _MARGIN}" stroke="var(--rule)"/>',
                _text(_LEFT - 6, self.y(level) + 4, write(level), "end"),
            ]
        ends = [self.first_round, self.last_round]
        marks = [x for x in _ticks(ends, are_whole=True) if ends[0] <= x <= ends[1]] or ends[:1]
        return shapes + [_text(self.x(x), _HEIGHT - _BOTTOM + 16, words.number(x), "middle") for x in marks]


def _ticks(values: Sequence[float], are_whole: bool) -> list[float]:
    """Round numbers that enclose the values, far enough apart to differ in print."""
    low, high = min(values), max(values)
    rough = max((high - low) / 5, abs(high) / 200, 1 if are_whole else 1 / _LARGEST)
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude >= rough)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _figure(title: str, height: float, shapes: Sequence[str], legend: Sequence[Series] = (), remark: str = "") -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>'
    keys = (f'<span class="key"><span class="{x.color}">■</span> {escape(x.name)}</span> ' for x in legend if x.name)
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}{''.join(keys)}{pages.note(remark)}</figure>"


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, color: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{color}" {place} fill="currentColor"/>'

"""Line charts, as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 300, 150
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 290, 8, 130
_MOST_DOTS = 40
_READINGS = 30
COLOURS = 8
"""The style sheet has this many."""


@dataclass(frozen=True)
class Line:
    label: str
    points: Sequence[tuple[float, float]]
    colour: int
    dashed: bool = False
    dotted: bool = False
    """Whether each point is marked, as suits the few of validation."""


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def tick_label(value: float) -> str:
    size, unit = next(((size, unit) for size, unit in ((1e6, "M"), (1e3, "k")) if abs(value) >= size), (1, ""))
    return f"{value:.2g}" if abs(value) >= 1e9 else f"{value / size:.5g}{unit}"


def ticks(low: float, high: float, least: float = 0.0) -> list[float]:
    """Round values, at least `least` apart, from `low` or below to `high` or above."""
    if high - low <= abs(high) * 1e-4:
        margin = abs(high) * 0.1 or 1.0
        low, high = low - margin * bool(low), high + margin
    rough = max((high - low) / 4, least, 1e-300)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [gap * index for index in range(math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9) + 1)]


def _readings(lines: Sequence[Line], first: float, last: float) -> str:
    """Bands whose tooltips give each line's nearest point."""
    bands, width = [], (_RIGHT - _LEFT) / _READINGS
    for index in range(_READINGS):
        at = first + (last - first) * index / (_READINGS - 1)
        nearest = [min(line.points, key=lambda point: abs(point[0] - at)) for line in lines]
        rows = (f"{line.label}: {number(y)} at step {x:,.0f}" for line, (x, y) in zip(lines, nearest, strict=True))
        place = f'x="{_LEFT + index * width:.1f}" y="{_TOP}" width="{width:.1f}" height="{_BOTTOM - _TOP}"'
        bands.append(f"<rect {place}><title>{escape(chr(10).join(rows))}</title></rect>")
    return "".join(bands)


def chart(title: str, lines: Sequence[Line]) -> str:
    steps, values = zip(*(point for line in lines for point in line.points), strict=True)
    first, last = min(steps) - (min(steps) == max(steps)), max(steps)
    levels = ticks(max(min(values), -1e300), min(max(values), 1e300))

    def x(step: float) -> str:
        return f"{_LEFT + (step - first) / (last - first) * (_RIGHT - _LEFT):.1f}"

    def y(value: float) -> str:
        return f"{_BOTTOM - (value - levels[0]) / (levels[-1] - levels[0]) * (_BOTTOM - _TOP):.1f}"

    parts, legend = [], []
    for level in levels:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(level)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 5}" y="{y(level)}" dy="3" text-anchor="end">{tick_label(level)}</text>')
    for step in ticks(first, last, least=1):
        if first <= step <= last:
            parts.append(f'<text x="{x(step)}" y="{_BOTTOM + 14}" text-anchor="middle">{tick_label(step)}</text>')
    for line in lines:
        style = f"c{line.colour % COLOURS}" + " dashed" * line.dashed
        places = [(x(step), y(value)) for step, value in line.points]
        parts.append(f'<polyline class="{style}" points="{" ".join(map(",".join, places))}"/>')
        if len(places) == 1 or (line.dotted and len(places) <= _MOST_DOTS):
            parts += [f'<circle class="{style}" cx="{left}" cy="{top}" r="2.5"/>' for left, top in places]
        legend.append(f'<span><i class="{style}"></i>{escape(line.label)}</span>')
    return (
        f'<figure class="chart"><figcaption>{escape(title)}</figcaption>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}, by step">'
        f'{"".join(parts)}{_readings(lines, first, last)}</svg><div class="legend">{"".join(legend)}</div></figure>'
    )

"""Trials as dots, with a line through the best trade-offs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

_WIDTH, _HEIGHT, _MARGIN, _TICKS = 420, 300, 60, 4
_BLUE, _RED = "#1f6fb2", "#c8402f"
_KEY = "Red: the best. Hollow: stopped early, so an estimate. Numbers are trials; point at a dot for its settings."


class Dot(NamedTuple):
    x: float
    y: float
    number: int
    note: str
    is_solid: bool


class Panel(NamedTuple):
    x_label: str
    y_label: str
    dots: Sequence[Dot]
    front: Sequence[Dot]
    best: int


def as_svg(panels: Sequence[Panel]) -> str:
    across, down = _WIDTH + 2 * _MARGIN, _HEIGHT + 2 * _MARGIN
    size = f'width="{max(len(panels) * across, 680)}" height="{down}"'
    drawn = (
        f'<g transform="translate({index * across + _MARGIN} {_MARGIN})">{_panel(panel)}</g>'
        for index, panel in enumerate(panels)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
        f'<rect {size} fill="white"/><text x="{_MARGIN}" y="30">{_KEY}</text>{"".join(drawn)}</svg>'
    )


def _panel(panel: Panel) -> str:
    x, x_ticks = _axis([dot.x for dot in panel.dots], 0, _WIDTH)
    y, y_ticks = _axis([dot.y for dot in panel.dots], _HEIGHT, 0)
    line = " ".join(f"{x(dot.x)},{y(dot.y)}" for dot in panel.front)
    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#bbb"/>',
        *(f'<text x="{x(tick)}" y="{_HEIGHT + 16}" text-anchor="middle">{tick:.4g}</text>' for tick in x_ticks),
        *(f'<text x="-6" y="{y(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>' for tick in y_ticks),
        f'<text x="{_WIDTH // 2}" y="{_HEIGHT + 36}" text-anchor="middle" font-weight="bold">{panel.x_label}</text>',
        f'<text y="-8" font-weight="bold">{panel.y_label}</text>',
        f'<polyline points="{line}" fill="none" stroke="{_BLUE}"/>',
    ]
    for dot in sorted(panel.dots, key=lambda dot: dot.number == panel.best):
        colour = _RED if dot.number == panel.best else _BLUE
        style = f'r="4" stroke="{colour}" fill="{colour if dot.is_solid else "white"}"'
        title = escape(f"Trial {dot.number}: {dot.note}")
        parts.append(f'<circle cx="{x(dot.x)}" cy="{y(dot.y)}" {style}><title>{title}</title></circle>')
    parts += [f'<text x="{x(dot.x)}" y="{y(dot.y)}" dx="5" dy="-5">{dot.number}</text>' for dot in panel.front]
    return "".join(parts)


def _axis(values: Sequence[float], start: float, end: float) -> tuple[Callable[[float], float], list[float]]:
    """A value's position, and the values to label."""
    low, high = min(values), max(values)
    room = (high - low) / 16 or 1
    ticks = sorted({low + (high - low) * step / _TICKS for step in range(_TICKS + 1)})
    return lambda value: round(start + (end - start) * (value - low + room) / (high - low + 2 * room), 1), ticks

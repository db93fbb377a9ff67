"""A training's history as a table and as a picture."""

import csv
import io
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

Row = Mapping[str, float]

_WIDTH, _HEIGHT, _MARGIN = 360, 200, 50


def as_csv(history: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(history))
    writer.writeheader()
    writer.writerows(history)
    return text.getvalue()


def as_svg(history: Sequence[Row]) -> str:
    """A chart for each column, against the step."""
    names = [name for name in _columns(history) if name not in ("step", "cpu_seconds")]
    across, down = _WIDTH + 2 * _MARGIN, _HEIGHT + 2 * _MARGIN
    charts = (
        f'<g transform="translate({index % 3 * across + _MARGIN} {index // 3 * down + _MARGIN})">'
        f"{_chart(history, name)}</g>"
        for index, name in enumerate(names)
    )
    size = f'width="{3 * across}" height="{-(-len(names) // 3) * down}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
        f'<rect {size} fill="white"/>{"".join(charts)}</svg>'
    )


def _columns(history: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in history for name in row))


def _chart(history: Sequence[Row], name: str) -> str:
    steps, values = zip(*((row["step"], row[name]) for row in history if name in row), strict=True)
    low, high, last = min(values), max(values), max(steps[-1], 1)
    points = " ".join(
        f"{step / last * _WIDTH:.1f},{(high - value) / (high - low or 1) * _HEIGHT:.1f}"
        for step, value in zip(steps, values, strict=True)
    )
    return (
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#bbb"/>'
        f'<text y="-8" font-weight="bold">{escape(name)}</text>'
        f'<g text-anchor="end"><text x="-4" y="10">{high:.3g}</text><text x="-4" y="{_HEIGHT}">{low:.3g}</text>'
        f'<text x="{_WIDTH}" y="{_HEIGHT + 16}">step {last}</text></g>'
        f'<polyline points="{points}" fill="none" stroke="#1f6fb2" stroke-width="2"/>'
    )

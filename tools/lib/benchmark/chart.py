"""Drawing what each provider costs against the size of the cloud, as an SVG file."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

# By panel title, provider and number of load balancers.
Series = Mapping[str, Mapping[str, Mapping[int, float]]]

_COLOURS = {"ours": "#0b6fa4", "reference": "#c8501e", "floor": "#777777"}
_WIDTH, _HEIGHT, _LEFT, _TOP, _PLOT = 330, 230, 50, 35, (250, 155)
_COLUMNS = 2


def draw(series: Series, file: Path) -> None:
    rows = math.ceil(len(series) / _COLUMNS)
    width, height = _WIDTH * _COLUMNS, _HEIGHT * rows + 25
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for number, (title, lines) in enumerate(series.items()):
        x, y = number % _COLUMNS * _WIDTH + _LEFT, number // _COLUMNS * _HEIGHT + _TOP
        parts += [f'<g transform="translate({x} {y})">', *_panel(title, lines), "</g>"]
    for number, (provider, colour) in enumerate(_COLOURS.items()):
        parts.append(_text(_LEFT + 90 * number, height - 10, f"● {provider}", f'fill="{colour}"'))
    parts.append(_text(width - 30, height - 10, "by load balancers in the cloud", _END))
    file.write_text("\n".join([*parts, "</svg>", ""]))


_END = 'text-anchor="end"'


def _panel(title: str, lines: Mapping[str, Mapping[int, float]]) -> Iterator[str]:
    """Sizes are on a logarithmic scale, and costs on a linear one from 0."""
    wide, high = _PLOT
    sizes = sorted({size for line in lines.values() for size in line})
    highest = max(value for line in lines.values() for value in line.values())
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n * 4 >= highest)

    def point(size: int, value: float) -> tuple[float, float]:
        along = math.log(size / sizes[0]) / (math.log(sizes[-1] / sizes[0]) or 1)
        return round(along * wide, 1), round(high - value / (4 * step) * high, 1)

    yield _text(0, -14, title, 'font-size="13" font-weight="bold"')
    for n in range(5):
        _, y = point(sizes[0], n * step)
        yield f'<path d="M0 {y}H{wide}" stroke="#dddddd"/>'
        yield _text(-8, y + 4, f"{n * step:g}", _END)
    for size in sizes:
        yield _text(point(size, 0)[0], high + 17, f"{size:,}", 'text-anchor="middle"')
    for provider, line in lines.items():
        points, colour = [point(*each) for each in sorted(line.items())], _COLOURS.get(provider)
        path = " ".join(f"{x},{y}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{text}</text>'

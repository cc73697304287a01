"""Bars of seconds, for a terminal and for the manual."""

from collections.abc import Collection
from html import escape

_COLUMNS = 48
_LABELS, _BARS, _ROW = 220, 420, 28  # pixels


def text_chart(seconds: dict[str, float]) -> str:
    longest, width = max(seconds.values()), max(map(len, seconds))
    return "\n".join(
        f"{name:<{width}}  {'█' * round(_COLUMNS * value / longest)} {value:.1f} s"
        for name, value in seconds.items()
    )


def svg_chart(seconds: dict[str, float], highlighted: Collection[str]) -> str:
    size = f'width="{_LABELS + _BARS + 70}" height="{_ROW * len(seconds) + 16}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        "<title>Seconds from launch to the first answer</title>",
        f'<rect {size} fill="white"/>',
    ]
    for row, (name, value) in enumerate(seconds.items()):
        top, length = 12 + row * _ROW, round(_BARS * value / max(seconds.values()))
        colour = "#d9480f" if name in highlighted else "#adb5bd"
        parts += [
            f'<text x="{_LABELS - 10}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length}" height="20" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6}" y="{top + 15}">{value:.1f} s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])

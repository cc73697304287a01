"""Text for a terminal."""

from collections.abc import Iterable, Sequence


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(value: object) -> str:
    """Any pod can name its model, and must not steer an administrator's terminal."""
    text = "-" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)

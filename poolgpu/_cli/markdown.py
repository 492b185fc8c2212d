"""Tables that read well in a terminal and can be pasted into a Markdown page."""

from collections.abc import Sequence

Record = dict[str, str]
"""A table's row, by the titles of its columns."""


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """The first `text_columns` are set to the left, and the rest, being figures, to the right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + "-:"[i >= text_columns] for i, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i])
            for i, cell in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))


def records(rows: Sequence[Record], text_columns: int) -> str:
    return table(list(rows[0]), [list(row.values()) for row in rows], text_columns)


def shape(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))


def figure(value: float) -> str:
    """About three digits, and never an exponent."""
    if value >= 100:
        return f"{value:.0f}"
    return f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"

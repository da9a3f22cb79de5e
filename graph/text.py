"""Plain text for terminals, in which a user's names stay text."""

from collections.abc import Container, Sequence

_MOST_LISTED = 20


def printable(text: str) -> str:
    """`text` with each control character, and any other that cannot be shown, as its escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def table(rows: Sequence[Sequence[object]], numeric: Container[int] = (), indent: str = "") -> str:
    """Rows in aligned columns. Those at `numeric` are aligned on the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def aligned(position: int, cell: str) -> str:
        return (cell.rjust if position in numeric else cell.ljust)(widths[position])

    lines = ("  ".join(aligned(*each) for each in enumerate(row)) for row in cells)
    return "\n".join((indent + line).rstrip() for line in lines)


def in_units(count: int) -> str:
    """A number of bytes, to three or four digits."""
    for power, unit in reversed(list(enumerate(["KiB", "MiB", "GiB", "TiB"], start=1))):
        if count >= 1024**power:
            return f"{count / 1024**power:.1f} {unit}"
    return f"{count} B"


def abridged(items: Sequence[str], separator: str = ", ") -> str:
    """The first items of a list, for a message, and how many more there are."""
    rest = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED]) + f"{separator}and {rest} more" * (rest > 0)

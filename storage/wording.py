"""Small phrases that messages share."""

from collections.abc import Sequence


def plural(number: int, noun: str) -> str:
    """Format a count with its noun: `1 frame`, `1,200 frames`."""
    ending = "es" if noun.endswith("x") else "s"
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}{ending}"


def examinations(headings: Sequence[object]) -> str:
    """Count and name examinations: `2 examinations (007, 008 / May)`."""
    return f"{plural(len(headings), 'examination')} ({some(list(map(str, headings)))})"


def some(names: Sequence[str], most: int = 10) -> str:
    """List the first few names, and count the rest: `a, b and 7 more`."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed

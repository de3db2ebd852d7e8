"""Small phrases that messages share."""

from collections.abc import Sequence


def plural(number: int, noun: str) -> str:
    """Format a count with its noun: `1 frame`, `1,200 frames`."""
    ending = "es" if noun.endswith("x") else "s"
    return f"{number:,} {noun}{ending * (number != 1)}"


def some(names: Sequence[str], most: int = 10) -> str:
    """List the first few names, and count the rest: `a, b and 7 more`."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)

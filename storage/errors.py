"""Errors that are shown to the user as a message, without a traceback."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

_EXAMPLES = 10
_LINES = 30


class InputError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class UnreachableError(InputError):
    """A server cannot be reached, or refuses access. That says nothing about the file asked for."""


class DamagedError(InputError):
    """Stored data is missing, or differs from what was written."""


class Problem(str):
    """A message that knows its `cause`: any text that is equal for problems with one remedy."""

    cause: str

    def __new__(cls, message: str, cause: str = "") -> "Problem":
        problem = super().__new__(cls, message)
        problem.cause = cause
        return problem


def or_fault(read: Callable[..., T], *arguments: object) -> T | InputError:
    """Return what a call reads, or what is wrong with its file. An unreachable server raises."""
    try:
        return read(*arguments)
    except UnreachableError:
        raise
    except InputError as error:
        return error


def by_cause(problems: Iterable[str]) -> list[str]:
    """Return a few examples of each cause, and count the rest. Plain messages share one cause."""
    causes = defaultdict(list)
    for problem in problems:
        causes[problem.cause if isinstance(problem, Problem) else ""].append(str(problem))
    groups, lines = list(causes.values()), []
    for group in groups[:_LINES]:
        shown = group[: min(_EXAMPLES, max(1, _LINES // len(groups)))]
        lines += shown
        if more := len(group) - len(shown):
            lines.append(f"... and {more:,} more{' like this' if len(groups) > 1 else ''}.")
    if rest := sum(map(len, groups[_LINES:])):
        lines.append(f"... and {rest:,} more, with other causes.")
    return lines


def refuse(problems: Sequence[str], *remedy: str) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise InputError("\n".join([*by_cause(problems), *remedy]))


def require(condition: object, message: str) -> None:
    """Validate a setting. Raises ValueError, so that pydantic adds the setting's location."""
    if not condition:
        raise ValueError(message)


def missing_extra(extra: str, needed_by: str) -> InputError:
    """Return the error for an optional part of polyp-miv that is not installed."""
    return InputError(
        f"{needed_by} needs the extra `{extra}`. In polyp-miv's source folder, run: "
        f'pip install ".[{extra}]"'
    )

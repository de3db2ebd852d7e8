"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Sequence

_SHOWN = 10


class InputError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class UnreachableError(InputError):
    """A server cannot be reached, or refuses access. That says nothing about the file asked for."""


class DamagedError(InputError):
    """Stored data is missing, or differs from what was written."""


def refuse(problems: Sequence[str], *remedy: str) -> None:
    """Raise one error for all the problems, if there are any."""
    if not problems:
        return
    more = [f"... and {len(problems) - _SHOWN} more."] if len(problems) > _SHOWN else []
    raise InputError("\n".join([*problems[:_SHOWN], *more, *remedy]))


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

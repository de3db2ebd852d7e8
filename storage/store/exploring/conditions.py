"""Finding the rows of a feature set that meet conditions on its columns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from storage.errors import InputError
from storage.store.feature_set import NotStoredError
from storage.tables.columns import KEYS, ROLES, frame_number
from storage.wording import some

Conditions = Mapping[str, Any]
"""For each column: a value, a list, a range, a slice with both ends, or a function of the column.

None is no condition.
"""


def rows_meeting(conditions: Conditions, column: Callable[[str], pd.Series], of: str) -> np.ndarray:
    """Return the numbers of the rows that meet all conditions, of which there must be some.

    A listed value that the set lacks is refused too, since it is most likely mistyped. `column`
    returns a column by its name, and `of` names the set in messages.
    """
    rows, asked = np.arange(len(column("frame"))), list[str]()
    for name, given in conditions.items():
        if given is None:
            continue
        whole = column(name)
        cells = whole.iloc[rows]
        if isinstance(given, range | slice) or callable(given):
            meets = _passing(whole, given)[rows]
            wanted = "that passes the function" if callable(given) else f"in {given}"
        else:
            values = [_value(cells, value) for value in _listed(given)]
            # A polyp's id and a frame's number only mean something within the keys before them.
            known, before = (cells, asked) if cells.name in KEYS else (whole, [])
            found = set(known[known.isin(values)].unique().tolist())
            if absent := [value for value in values if value not in found]:
                raise _none(of, [*before, f"{cells.name} {absent[0]!r}"], known)
            meets, wanted = cells.isin(values).to_numpy(), some(list(map(repr, values)))
            if not values:  # An empty list asks for nothing, and is no mistake.
                return rows[:0]
        asked.append(f"{cells.name} {wanted}")
        if not meets.any():
            raise _none(of, asked, cells)
        rows = rows[meets]
    return rows


def _listed(given: Any) -> list[Any]:
    return list(given) if pd.api.types.is_list_like(given) else [given]


def _passing(cells: pd.Series, given: Any) -> np.ndarray:
    if callable(given):
        meets = np.asarray(given(cells))
        if meets.shape != cells.shape or meets.dtype != bool:
            raise InputError(
                f"The function for {cells.name} gets the whole column, and must give True or False "
                "for each row, as `lambda values: values > 5` does."
            )
        return meets
    is_number = pd.api.types.is_numeric_dtype(cells)
    if isinstance(given, range) and is_number:
        return cells.isin([one for one in cells.unique().tolist() if _is_in(one, given)]).to_numpy()
    if isinstance(given, slice) and given.step is not None:
        raise InputError(f"The slice for {cells.name} has a step. Give a range instead.")
    meets = cells.notna() if is_number else cells.fillna("") != ""
    for end, compare in ((given.start, cells.ge), (given.stop, cells.le)):
        if end is None:
            continue
        if not (is_number or isinstance(end, str)):
            raise InputError(
                f"{cells.name} is text, such as {some(_examples(cells[meets]), 3)}, and cannot be "
                f"compared with {end!r}. List the values, or give a function."
            )
        meets &= compare(_value(cells, end))
    return meets.to_numpy(dtype=bool)


def _is_in(number: float, span: range) -> bool:
    return number % 1 == 0 and int(number) in span  # A range looks for a float one by one.


def _value(cells: pd.Series, given: Any) -> Any:
    """Return a value in the column's own type."""
    if cells.name == "frame":
        if (number := frame_number(str(given))) is None:
            raise InputError(f"frame is {given!r}. Give a number, or one of: {', '.join(ROLES)}.")
        return number
    if pd.api.types.is_numeric_dtype(cells):
        try:
            return pd.to_numeric([given])[0].item()
        except (TypeError, ValueError, AttributeError):
            raise InputError(f"{cells.name} holds numbers, and {given!r} is none.") from None
    if str(cells.name).endswith("_id") and not isinstance(given, str):
        raise InputError('Ids are text, since "007" and "7" differ. Put them in quotes.')
    return str(given)


def _none(of: str, asked: list[str], known: pd.Series) -> NotStoredError:
    has = some(_examples(known)) or "no values there"
    return NotStoredError(f"{of} has no {', '.join(asked)}. It has: {has}.")


def _examples(cells: pd.Series) -> list[str]:
    return list(map(repr, cells.dropna().unique().tolist()))

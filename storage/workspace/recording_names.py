"""Finding patients' ids in the names of unlabelled recordings, however they are spelled."""

import re
from collections.abc import Iterable


def ids_in(name: str) -> list[str]:
    """Return every id that a name may hold: for `P7_front`, that is P7, front, and the whole."""
    starts, ends = ([word.span()[end] for word in re.finditer(r"[^\W_]+", name)] for end in (0, 1))
    return [name, *(name[start:end] for start in starts for end in ends if start < end)]


def folded(patient: str) -> str:
    """Spell an id without case, punctuation or leading zeros, which differ between systems."""
    return " ".join(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", patient.casefold()))


def patients_named(names: Iterable[str], patients: Iterable[str]) -> set[str]:
    """Return the patients whose id is in one of these recordings' names."""
    spelled = {folded(own) for name in names for own in ids_in(name)}
    return {patient for patient in patients if folded(patient) in spelled}

"""Taking patient ids out of a warning or an error, before Prefect records it.

An id can be any text, and a message may quote one before its table has been read. So nothing is
searched for. A word is kept only if it is known to be harmless, and all others are masked.
"""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from storage.errors import InputError

MASK = "…"
_PACKAGES = ("flows", "features", "miv", "storage")
_WORD = re.compile(r"[A-Za-z]+(?:[_'-][A-Za-z]+)*")
_PUNCTUATION = "()[]{}.,:;?!`-"
_NUMBER = "[0-9](?:[0-9,]*[0-9])?"
_NUMBERS = (
    rf"\(?line {_NUMBER}",
    f"{_NUMBER} (?:patient|polyp|frame|folder|fold|row|examination)s?",
)


def masked(message: str, *, harmless: Collection[str] = ()) -> str:
    """Mask all but line numbers, counts, the `harmless` texts, and words from our own source.

    `P7.csv, line 14: P7/3.jpg is not an image.` becomes `…, line 14: … is not an image.`
    """
    known = [*_NUMBERS, *map(re.escape, sorted(harmless, key=len, reverse=True))]
    kept = rf"(?:{'|'.join(known)})(?=[.,:;)]*(?:\s|$))"
    quoted = r"""'[^'\n]*'(?!\w)|"[^"\n]*\""""
    text = re.sub(rf"({kept})\S*|{quoted}|\S+", _replacement, message)
    return re.sub(f"{MASK}(,? {MASK})+", MASK, text)


def masked_error(error: Exception, *, harmless: Collection[str] = ()) -> str:
    """Return an error's masked message, after its type unless it is one of bad input."""
    text = masked(str(error), harmless=harmless)
    if isinstance(error, InputError):
        return text
    return f"{type(error).__name__}: {getattr(error, 'strerror', None) or text}"


def _replacement(found: re.Match[str]) -> str:
    word = found[0].strip(_PUNCTUATION)
    if found[1] or not word or _own_words().issuperset(word.split(".")):
        return found[0]
    return found[0].replace(word, MASK)


@cache
def _own_words() -> frozenset[str]:
    root = Path(__file__).parents[2]
    files = (file for package in _PACKAGES for file in (root / package).rglob("*.py"))
    return frozenset(word for file in files for word in _WORD.findall(file.read_text("utf-8")))

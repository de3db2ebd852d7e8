"""What a run of `intake` is asked to do."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flows.matching
from miv.clinic.cases.arrivals import Routine
from storage.errors import InputError
from storage.files.addresses import local_path
from storage.files.formats import read_record
from storage.importers.inbox.exam_file import read_defaults
from storage.workspace.matchers import MatcherFiles

SETTLE = 5.0
"""The seconds for which a folder must stay unchanged. It is short, since someone may wait."""
BUILT_IN_NAME = "built-in"


@dataclass(frozen=True, kw_only=True)
class IntakeRequest:
    """The parameters of the `intake` flow. What is None stays as it was in the last run."""

    inbox: Path
    out: Path
    matcher: str | Path | None = None
    hidden_share: float | None = None
    referral_size: float | None = None
    referral_polyps: int | None = None
    min_confidence: float | None = None
    skip_unreadable: bool = False
    exact_ids: bool = False
    device: str = "auto"
    settle: float = SETTLE

    @classmethod
    def of(cls, inbox: str | Path, out: str | Path, **options: Any) -> "IntakeRequest":
        """Check the parameters, and make the paths absolute."""
        folder = local_path(inbox, of="inbox").resolve()
        request = cls(inbox=folder, out=local_path(out, of="output").resolve(), **options)
        if not folder.is_dir():
            raise InputError(f"{folder} is no folder. Give one with a folder for each examination.")
        if request.out.is_relative_to(folder):
            raise InputError(f"{request.out} lies in the inbox. Give --out a place outside it.")
        for name, value in (("settle", request.settle), ("min-confidence", request.min_confidence)):
            if not 0 <= (value or 0) < float("inf"):
                raise InputError(f"--{name} is {value:g}. Give a number of 0 or more.")
        return request

    def defaults(self) -> dict[str, Any]:
        """Return the options for a folder whose own `exam.yaml` does not give them."""
        flags = {name: True for name in ("skip_unreadable", "exact_ids") if getattr(self, name)}
        least = {} if self.min_confidence is None else {"min_confidence": self.min_confidence}
        return read_defaults(self.inbox).given | flags | least

    def routine(self, last: Routine | None) -> Routine:
        """Return what to count with, given what the last run did."""
        last, matcher = last or Routine(), self.matcher
        if matcher is None:
            matcher = last.matcher
        elif str(matcher) == BUILT_IN_NAME:
            matcher = ""
        else:
            matcher = str(local_path(matcher, of="matcher").absolute())
        given: dict[str, Any] = {"size_mm": self.referral_size, "polyps": self.referral_polyps}
        # `published.BUILT_IN` would import torch.
        folder = Path(matcher) if matcher else Path(flows.matching.__path__[0], "built_in")
        is_gone = self.matcher is None and not folder.exists()  # Only counting misses it.
        return Routine(
            matcher=matcher,
            checksum=last.checksum if is_gone else _checksum(folder),
            hidden_share=last.hidden_share if self.hidden_share is None else self.hidden_share,
            rule=replace(last.rule, **{k: v for k, v in given.items() if v is not None}),
            outdated=last.outdated,
        )

    def as_before(self) -> "IntakeRequest":
        """Return it with the matcher, share and rule left as the result remembers them."""
        return replace(
            self, matcher=None, hidden_share=None, referral_size=None, referral_polyps=None
        )


def _checksum(matcher: Path) -> str:
    """Return a matcher's identity. Checking its files is slow, and is left to loading it."""
    for folder in (matcher, matcher / "matcher"):
        with suppress(InputError, KeyError):
            return read_record("matcher", folder / "matcher.json")["checksum"]
    return MatcherFiles.open(matcher).identity  # This says what is wrong.

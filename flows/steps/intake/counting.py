"""Count what `intake` has imported, and count stored examinations again with new settings."""

from collections.abc import Sequence

from flows.matching.parts import MatcherParts
from flows.runtime.progress import tell, warn
from flows.steps.identifying import count_into
from miv.clinic.cases.arrivals import Routine
from miv.clinic.cases.case import Case
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.result import Result
from storage.errors import DamagedError, InputError, UnreachableError
from storage.wording import plural

_BATCH = 20  # Publishing takes longer than counting from stored embeddings does.


class Counting:
    """Counts examinations into a result, with the matcher and settings of its `Routine`."""

    def __init__(self, result: Result, routine: Routine, device: str) -> None:
        self.result, self.routine = result, routine
        self._parts = MatcherParts(routine.matcher or None, device)
        self._share = self._parts.hidden_share(routine.hidden_share)

    def fetch_weights(self) -> None:
        """Raise now if they cannot be had, and not after a long import."""
        _ = self._parts.weights

    def count(self, each: Sequence[Flags], *, earlier: Sequence[Case] = ()) -> list[Case]:
        """Count and store examinations. The `earlier` cases may hold their embeddings."""
        self._parts.cache.take_over(case.folder for case in earlier)
        cases, warnings = count_into(self.result, each, self._parts, self._share, self.routine.rule)
        for warning in warnings:
            warn(warning)
        return cases

    def count_again(self, outdated: tuple[str, ...]) -> tuple[str, ...]:
        """Count and publish a batch of the cases with these keys, and return the other keys."""
        keys = outdated[:_BATCH]
        tell(f"{plural(len(outdated), 'examination')} to count with the new settings.")
        cases = [case for case in self.result.cases() if case.key in keys and case.record.is_listed]
        if cases and self._fault(cases):
            for case in cases:
                if fault := self._fault([case]):
                    warn(
                        f"Patient {case.heading} keeps the earlier groups, since this matcher "
                        f"must encode the frames anew. {fault} To count it again, put its folder "
                        "in the inbox, under a name that it has not had there."
                    )
        self.result.publish()
        return outdated[_BATCH:]

    def _fault(self, cases: Sequence[Case]) -> str:
        """Count stored examinations, or return why their frames cannot be read."""
        each = [case.flags() for case in cases]
        if not all("frame_hash" in flags.rows for flags in each):
            return "Its frames could not be read when the result was upgraded."
        try:
            self.count(each)
        except InputError as error:
            is_unsaved = isinstance(error.__cause__, OSError)
            if is_unsaved or isinstance(error, UnreachableError | DamagedError):
                raise
            self.fetch_weights()
            return str(error)
        return ""

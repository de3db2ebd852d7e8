"""Count what `intake` has imported, and count stored examinations again with new settings."""

from collections.abc import Sequence

from flows.matching.parts import MatcherParts
from flows.runtime.progress import tell, warn
from flows.steps.identifying import count_into
from miv.clinic.cases.arrivals import Routine, write_routine
from miv.clinic.cases.case import Case
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.result import Result
from storage.errors import InputError, UnreachableError
from storage.wording import examinations, plural

_BATCH = 20  # Publishing takes longer than counting from stored embeddings does.


class Counting:
    """A result, and the loaded matcher of its routine."""

    def __init__(self, result: Result, routine: Routine, device: str) -> None:
        self.result, self.routine = result, routine
        self._parts = MatcherParts(routine.matcher or None, device)
        self._share = self._parts.hidden_share(routine.hidden_share)

    def fetch_weights(self) -> None:
        """Raise now if they cannot be had, and not after a long import."""
        _ = self._parts.weights

    def count(self, flags: Flags, *, earlier: Sequence[Case] = ()) -> Case:
        """Count and store one examination. The `earlier` cases may hold its embeddings."""
        self._parts.cache.take_over(case.folder for case in earlier)
        [case], warnings = count_into(
            self.result, [flags], self._parts, self._share, self.routine.rule
        )
        for warning in warnings:
            warn(warning)
        return case

    def count_outdated(self) -> None:
        """Count a batch of the outdated examinations again, and publish them."""
        keys, rest = self.routine.outdated[:_BATCH], self.routine.outdated[_BATCH:]
        tell(f"{plural(len(keys + rest), 'examination')} to count with the new settings.")
        cases = [case for case in self.result.cases() if case.key in keys and case.record.is_listed]
        if cases:
            self.fetch_weights()
        lost = []
        for case in cases:
            try:
                self.count(case.flags())
            except UnreachableError:
                raise
            except InputError as error:
                if isinstance(error.__cause__, OSError):  # The result cannot be written.
                    raise
                lost.append((case.heading, error))
        if lost:
            warn(
                f"The groups stay as they were in {examinations([one for one, _ in lost])}, whose "
                f"frames this matcher must encode anew. {lost[0][1]} They are counted again when "
                "their folders come back to the inbox under a new name."
            )
        self.result.publish()
        self.routine = self.routine.model_copy(update={"outdated": rest})
        write_routine(self.result.folder, self.routine)

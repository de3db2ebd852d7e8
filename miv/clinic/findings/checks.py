"""Checking a reading that comes from outside, from a file or from a browser."""

from collections.abc import Iterator

from miv.clinic.findings.examination import Examination
from miv.clinic.findings.readings import Reading
from miv.clinic.findings.referral import SIZE_HINT, read_size


def faults_of(reading: Reading, examination: Examination) -> Iterator[str]:
    """Yield a message for each way in which a reading does not fit its examination."""
    whose = f"patient {examination.heading}"
    spans: dict[str, list[tuple[int, int]]] = {name: [] for name in examination.detections}
    for part in reading.parts:
        spans.setdefault(part.detection_id, []).append((part.start, part.stop))
    for name, own in spans.items():
        starts, stops = [start for start, _ in sorted(own)], [stop for _, stop in sorted(own)]
        size = len(examination.detections.get(name, ()))
        if not own:
            yield f"detection {name} of {whose} is in no group."
        elif [*starts, size] != [0, *stops] or any(start >= stop for start, stop in own):
            yield f"detection {name} of {whose} is unknown, or in two groups, or partly in none."
    for number, polyp in enumerate(reading.polyps, 1):
        parts = [part for part in polyp.parts if part.detection_id == polyp.best.detection_id]
        if not any(part.start <= polyp.best.box < part.stop for part in parts):
            yield f"the best frame of polyp {number} of {whose} is not one of its frames."
        if reading.signed and polyp.size_mm and not read_size(polyp.size_mm):
            yield f"polyp {number} of {whose} has the size {polyp.size_mm!r}. {SIZE_HINT}"

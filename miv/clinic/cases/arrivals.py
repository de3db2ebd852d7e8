"""What `intake` remembers of each folder in its inbox, so that it does only what is new."""

from pathlib import Path

from miv.clinic.findings.readings import Record
from storage.files.formats import content_of, read_record, write_record
from storage.files.identity import fingerprint

_FOLDER = "cases/arrivals"


class Arrival(Record):
    """How one folder was last dealt with."""

    folder: str
    """Its absolute path. Empty once its patient is forgotten."""
    state: str
    """A hash of what it held then."""
    patient_id: str = ""
    exam_id: str = ""
    fault: str = ""
    """Why it could not be counted. Empty if it was."""

    @property
    def is_forgotten(self) -> bool:
        return not self.folder

    def forgotten(self) -> "Arrival":
        """Return only what keeps `intake` from taking the same folder again."""
        return Arrival(folder="", state=self.state)


def read_arrivals(result: Path) -> dict[str, Arrival]:
    """Return every folder's record, by its `arrival_key`."""
    files = sorted((result / _FOLDER).glob("[!.]*.json"))
    return {file.stem: Arrival(**content_of(read_record("arrival", file))) for file in files}


def write_arrival(result: Path, key: str, arrival: Arrival | None) -> None:
    """Store a folder's record, or with None remove it."""
    path = result / _FOLDER / f"{key}.json"
    if arrival:
        write_record("arrival", path, arrival.model_dump())
    else:
        path.unlink(missing_ok=True)


def arrival_key(folder: Path) -> str:
    return fingerprint(str(folder))

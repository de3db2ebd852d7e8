"""Files on S3, through s3fs. Credentials and the endpoint come from the usual AWS settings."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from storage.errors import InputError, UnreachableError, missing_extra
from storage.files.addresses import scheme_of

_ADDRESS = re.compile(r"s3:/+(?P<key>[\w.-]+(/.*)?)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, order=True)
class S3Path:
    """An object or a prefix on S3, with those methods of `Path` that this package needs."""

    key: str
    """`bucket/key`, with no slash at either end."""

    @classmethod
    def at(cls, address: object) -> "S3Path":
        """Read `s3://bucket/key`, or raise if it is anything else."""
        if not (found := _ADDRESS.fullmatch(str(address).strip())):
            raise InputError(f"{address} is no S3 address. Write s3://BUCKET/PATH.")
        return cls(found["key"].rstrip("/"))

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(posixpath.normpath(f"{self.key}/{name}"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "S3Path":
        return S3Path(posixpath.dirname(self.key) or self.key)

    def resolve(self) -> "S3Path":
        return self

    def is_file(self) -> bool:
        return self.stamp() is not None

    def stamp(self) -> tuple[int, str] | None:
        """Return the object's size and its ETag, which changes with it. None if it is missing."""
        bucket, _, key = self.key.partition("/")
        # s3fs's own `isfile` answers False when the server is out of reach.
        with suppress(FileNotFoundError), _reaching(self) as s3:
            head = key and s3.call_s3("head_object", Bucket=bucket, Key=key)
            return (head["ContentLength"], head["ETag"]) if head else None
        return None

    def folders(self) -> list["S3Path"]:
        """List the prefixes directly under this one."""
        with _reaching(self) as s3:
            entries = s3.ls(self.key, detail=True)
        found = {S3Path(e["name"].rstrip("/")) for e in entries if e["type"] == "directory"}
        return sorted(found - {self})

    def is_empty(self) -> bool:
        """Return whether nothing lies at or under this key. Raise if there is no such bucket."""
        bucket, _, prefix = self.key.partition("/")
        try:
            with _reaching(self) as s3:
                under = f"{prefix}/" * bool(prefix)
                listed = s3.call_s3("list_objects_v2", Bucket=bucket, Prefix=under, MaxKeys=2)
        except FileNotFoundError:
            raise InputError(f"There is no bucket {bucket}. Correct it, or create it.") from None
        return not self.is_file() and all(o["Key"] == under for o in listed.get("Contents", []))

    def read_bytes(self) -> bytes:
        with _reaching(self) as s3:
            return s3.cat_file(self.key)

    def write_bytes(self, data: bytes) -> None:
        """Write the object, which S3 shows either whole or not at all."""
        with _reaching(self) as s3:
            s3.pipe_file(self.key, data)

    def unlink(self) -> None:
        with _reaching(self) as s3:
            s3.rm_file(self.key)


Place = Path | S3Path


def place_of(given: object, *, of: str) -> Place:
    """Read a path or an S3 address, and refuse any other address. `of` says what it names."""
    match scheme_of(given):
        case "":
            return Path(str(given)).expanduser()
        case "s3":
            return S3Path.at(given)
        case other:
            raise InputError(f"The {of} cannot be read from {other}://. Give a path, or s3://.")


@contextmanager
def zarr_store(place: Place) -> Iterator[Any]:
    """Yield what Zarr opens to read this place."""
    if isinstance(place, Path):
        yield place
        return
    from zarr.storage import FsspecStore

    with _reaching(place, asynchronous=True) as s3:
        yield FsspecStore(s3, read_only=True, path=place.key)


@contextmanager
def _reaching(place: S3Path, *, asynchronous: bool = False) -> Iterator[Any]:
    """Yield the file system. A missing object raises FileNotFoundError, as a missing file does."""
    if find_spec("s3fs") is None:
        raise missing_extra("s3", str(place))
    from aiohttp import ClientError
    from botocore.exceptions import BotoCoreError, NoCredentialsError
    from s3fs import S3FileSystem

    try:
        yield S3FileSystem(asynchronous=asynchronous, use_listings_cache=False)
    except FileNotFoundError:
        raise
    except (PermissionError, NoCredentialsError) as error:
        raise UnreachableError(
            f"No access to {place} ({error}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE, to an account that has it."
        ) from None
    except (BotoCoreError, ClientError, OSError) as error:
        raise UnreachableError(
            f"Cannot reach {place} ({error}). Check the network and, for a server of your own, "
            "AWS_ENDPOINT_URL."
        ) from None

"""The server's routes. `review/scripts/served/` is their client."""

from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import FiniteFloat

from flows.desk.guard import Guard
from flows.desk.pictures import find_picture, find_time, pictures_of, reel_of, reels_of
from flows.desk.sittings import (
    Name,
    OverwriteError,
    Save,
    known,
    open_sitting,
    save_sitting,
    standing,
)
from flows.desk.worklist import WorkList
from miv.clinic.cases.case import Case
from miv.clinic.cases.result import OutdatedError, Result
from miv.clinic.findings.readings import Record, identity
from miv.clinic.review.content import describe_added
from miv.clinic.review.page import served_page
from storage.errors import InputError
from storage.files.identity import fingerprint
from storage.wording import examinations

_UNFRAMED = "frame-ancestors 'none'"
_MOST_PICTURES = 64


class UnlistedError(InputError):
    """The result has no such examination, or nothing of it that this reader may see."""


class OtherResultError(InputError):
    """The page was opened when another result was served at this port."""


_STATUS = {UnlistedError: 404, OutdatedError: 409, OverwriteError: 409, OtherResultError: 421}


@dataclass
class Site:
    """What the routes share."""

    result: Result
    name: str
    """What the page knows the result by."""
    worklist: WorkList
    unpublished: set[str] = field(default_factory=set)
    """The cases whose last save failed, perhaps after its commit and before its files were out."""


class Renaming(Record):
    reader: Name
    corrected: Name


class Missed(Record):
    """A polyp that the detector missed."""

    groups_id: str
    place: int
    corners: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None


async def _site(request: Request, result: str = "") -> Site:
    """Two results can have the same patient's id, so a page says which it means."""
    site: Site = request.app.state.site
    if result not in ("", site.name):
        raise OtherResultError("This address now serves another result. Serve this page's again.")
    return site


Shared = Annotated[Site, Depends(_site)]


def _case(key: str, site: Shared) -> Case:
    try:
        case = site.result.case(key)
    except InputError as error:
        raise UnlistedError(str(error)) from None
    if not case.record.is_listed:
        raise UnlistedError("This examination has been taken out of the result.")
    return case


Listed = Annotated[Case, Depends(_case)]
Reader = Annotated[Name, Query()]
Numbers = Annotated[list[int], Query(alias="id", min_length=1, max_length=_MOST_PICTURES)]
api = APIRouter(prefix="/api")


@api.get("/readers")
def readers(site: Shared) -> Response:
    return JSONResponse(list(site.worklist.readers().items()))


@api.post("/readers/rename")
def rename(site: Shared, names: Renaming) -> Response:
    """Correct a name in every examination, or in none."""
    cases = site.worklist.cases_of(names.reader)
    if identity(names.reader) != identity(names.corrected):
        taken = {case.key for case in site.worklist.cases_of(names.corrected)}
        if both := [case.heading for case in cases if case.key in taken]:
            raise InputError(f"{names.corrected} has work on {examinations(both)} already.")
    for case in cases:
        site.result.rename(case.key, names.reader, names.corrected)
    site.result.publish()
    return JSONResponse({})


@api.get("/cases")
def cases(site: Shared, reader: Reader) -> Response:
    return JSONResponse(site.worklist.rows(reader))


@api.get("/cases/{key}")
def sitting(case: Listed, reader: Reader, groups_id: str = "") -> Response:
    return JSONResponse(open_sitting(case, reader, groups_id))


@api.put("/cases/{key}/work")
def save(site: Shared, case: Listed, work: Save) -> Response:
    """Answer once the work, and any finding that it signs, is on the disk."""
    is_retry = case.key in site.unpublished
    site.unpublished.add(case.key)
    revision = save_sitting(site.result, case, work)
    if is_retry:
        site.result.publish()
    site.unpublished.discard(case.key)
    return JSONResponse({"revision": revision, **standing(site.result.case(case.key), work.reader)})


@api.get("/cases/{key}/finding.pdf")
def finding(case: Listed, reader: Reader) -> Response:
    if not case.finding or identity(reader) not in case.signers:
        raise UnlistedError("You have signed no finding of this examination.")
    headers = {
        "content-disposition": f"inline; filename*=UTF-8''{quote(case.name)}.pdf",
        "content-security-policy": _UNFRAMED,  # A stricter one stops some browsers' viewers.
    }
    return Response(case.blobs.get(case.finding.files[".pdf"]), 200, headers, "application/pdf")


@api.get("/cases/{key}/pictures")
def pictures(case: Listed, groups_id: str, wanted: Numbers) -> Response:
    return JSONResponse(pictures_of(case, known(case, groups_id), wanted))


@api.get("/cases/{key}/recordings")
def recordings(case: Listed, picture: int | None = None) -> Response:
    """List the recordings, and say where in them a box's picture lies."""
    spot = {} if picture is None else find_picture(case, picture)
    return JSONResponse({"reels": [one.summary() for one in reels_of(case)], **spot})


@api.get("/cases/{key}/recordings/{number}/place")
def locate(case: Listed, number: int, at: Annotated[str, Query(max_length=40)]) -> Response:
    return JSONResponse(find_time(case, number, at))


@api.get("/cases/{key}/recordings/{number}/frames")
def frames(case: Listed, number: int, places: Numbers) -> Response:
    items, faults = reel_of(case, number).show(places)
    return JSONResponse({"items": items, "faults": faults})


@api.post("/cases/{key}/recordings/{number}/boxes")
def add_box(site: Shared, case: Listed, number: int, missed: Missed) -> Response:
    """Store a box. It counts for a reader once their reading names it."""
    own = case.examination(groups_id=known(case, missed.groups_id))
    name = site.result.add_box(case.key, reel_of(case, number).cells(missed.place, missed.corners))
    grown = site.result.case(case.key).with_added(own, [name])
    return JSONResponse({"id": name, "box": describe_added(own, grown)[name]})


def review_app(result: Result, token: str) -> Guard:
    """Return the whole server, as an ASGI application."""
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.site = site = Site(result, fingerprint(str(result.folder)), WorkList(result.folder))
    page, policy = served_page(site.name)
    headers = {"content-security-policy": f"{policy}; {_UNFRAMED}"}
    app.add_api_route("/", lambda: HTMLResponse(page, headers=headers))
    app.include_router(api)
    for kind in (InputError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refused)
    return Guard(app, token)


async def _refused(_: Request, error: Exception) -> Response:
    reply: dict[str, Any] = {"error": str(error)}
    status = _STATUS.get(type(error), 400)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        reply["error"] = f"Bad request ({'.'.join(map(str, fault['loc']))}: {fault['msg']})."
    elif isinstance(error, OverwriteError):
        reply["revision"] = error.revision
    elif isinstance(error, OSError) or isinstance(error.__cause__, OSError):
        status = 503
    return JSONResponse(reply, status)

"""What every request passes first: only the browser that was given the token gets an answer."""

import re
import secrets
import sys
import traceback
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 32 * 2**20
"""A reading of 100,000 detections takes a third of this."""

# Any port, since a tunnel may end on another one. A name that DNS could rebind is refused.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::([0-9]{1,5}))?")
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_NO_TOKEN = "Open the address that `miv review` printed, with its token."


@dataclass(frozen=True)
class Guard:
    """ASGI middleware. A request that has the token in its query is given it as a cookie."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, is_started = Request(scope), False
        refusal = self._refusal(request)

        async def answer(message: Message) -> None:
            nonlocal is_started
            if message["type"] == "http.response.start":
                is_started, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if not refusal and "token" in request.query_params:
                    cookie = f"{_cookie_name(request)}={self.token}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("set-cookie", cookie)
            await send(message)

        try:
            await (refusal or self.app)(scope, receive, answer)
        except Exception as error:  # noqa: BLE001  Its message may name a patient, so none is logged.
            where = "".join(traceback.format_tb(error.__traceback__))
            print(f"{where}A request failed with {type(error).__name__}.", file=sys.stderr)
            if not is_started:
                await _error(500, "The server has met a fault.")(scope, receive, answer)

    def _refusal(self, request: Request) -> Response | None:
        headers, is_page = request.headers, request.scope["path"] == "/"
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return _error(403, "This server answers only at 127.0.0.1 or localhost.")
        # Other ports of this machine are the same site, so the cookie comes with their requests.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if headers.get("origin", f"http://{host}") != f"http://{host}" or (
            is_foreign and not is_page
        ):
            return _error(403, "This server answers only its own page.")
        # A wrong token is refused even beside a right cookie. The page relies on that.
        given = request.query_params.get("token", request.cookies.get(_cookie_name(request), ""))
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            return PlainTextResponse(_NO_TOKEN, 403) if is_page else _error(403, _NO_TOKEN)
        if "transfer-encoding" in headers:
            return _error(411, "A request must state its length.")
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return _error(413, f"A request may take {MAX_REQUEST_BYTES >> 20} MiB at most.")
        return None


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, so each port gets a name of its own."""
    found = _LOOPBACK.fullmatch(request.headers.get("host", ""))
    return f"miv-review-{(found and found[1]) or 80}"


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)

"""Filling a template, with its styles and script inside, so that the page loads nothing."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from storage.wording import plural

_CLINIC = Path(__file__).parents[1]


def read_asset(name: str) -> str:
    """Return a style sheet or a script, given its path below `miv/clinic/`."""
    return (_CLINIC / name).read_text(encoding="utf-8")


def write_page(path: Path, template: str, **values: Any) -> None:
    """Write what `filled` gives as one file."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(filled(template, **values))


def filled(
    template: str,
    *,
    style: str,
    print_style: str = "",
    script: str = "",
    is_served: bool = False,
    **values: object,
) -> Iterator[str]:
    """Yield the text of a page, whose policy lets only its own styles and script apply.

    template: its path below `miv/clinic/`
    print_style: replaces `style` on paper
    """
    assets = {"style": style, "print_style": print_style, "script": script}
    values |= {"policy": content_policy(**assets, is_served=is_served), "is_served": is_served}
    return _environment().get_template(template).generate(values | assets)


def content_policy(*, style: str, print_style: str, script: str, is_served: bool) -> str:
    """Allow a page its own styles and script and, if it is served, requests to its server."""
    server = "connect-src 'self'; " if is_served else ""
    return (
        f"default-src 'none'; img-src data:; style-src {_allowed(style, print_style)}; "
        f"script-src {_allowed(script)}; {server}base-uri 'none'; form-action 'none'"
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_CLINIC),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["plural"] = plural
    return environment


def _allowed(*texts: str) -> str:
    digests = (hashlib.sha256(text.encode()).digest() for text in texts if text)
    return " ".join(f"'sha256-{base64.b64encode(one).decode()}'" for one in digests) or "'none'"

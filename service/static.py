"""The page and its files."""

import mimetypes
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

FOLDER = Path(__file__).with_name("page")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
def page() -> Response:
    return page_file("index.html")


@router.api_route("/page/{name}", methods=["GET", "HEAD"])
def page_file(name: str) -> Response:
    """The name is looked for among the folder's own, and never joined to a path."""
    for file in FOLDER.glob("*.*"):
        if file.name == name:
            return Response(file.read_bytes(), headers=HEADERS, media_type=mimetypes.guess_type(name)[0])
    raise HTTPException(404)

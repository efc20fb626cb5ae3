"""The page, its files and its JSON interface."""

import json
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from phytomer import __version__
from phytomer.app.edit_request import EditRequest
from phytomer.app.file_browser import list_directory, resolve_path
from phytomer.app.run_request import RunRequest
from phytomer.app.session import AppSession
from phytomer.errors import PhytomerError, ReadError
from phytomer.report.page import (
    ASSET_DIRECTORY,
    TEMPLATE_DIRECTORY,
    find_plotly_script,
    replace_non_finite,
)
from phytomer.settings.base import CM_PER_UNIT
from phytomer.settings.shoots import CROPS, OTHER_CROP

PAGE_DIRECTORY = Path(__file__).with_name("assets")
# Windows takes media types from its registry, where .js may be text/plain.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}


class PathRequest(BaseModel):
    """A path that the user chose or typed."""

    path: str = ""


class PlantRequest(BaseModel):
    """A plant by its name in the tables. The other fields are for `accept`."""

    plant: str
    version: str | None = None
    is_accepted: bool = True


def create_routes(session: AppSession, script_nonce: str) -> list[Route]:
    """Return the routes for `session`, relative to the token."""
    static_files = {
        f"{prefix}/{path.relative_to(root).as_posix()}": path
        for prefix, root in (("report", TEMPLATE_DIRECTORY), ("app", PAGE_DIRECTORY))
        for path in sorted(root.rglob("*"))
        if path.suffix in MEDIA_TYPES
    }
    template = Environment(loader=FileSystemLoader(PAGE_DIRECTORY), autoescape=True)
    page = template.get_template("index.html").render(
        nonce=script_nonce,
        version=__version__,
        modules=[name for name in static_files if name.endswith(".js")],
        choices={"crops": [*CROPS, OTHER_CROP], "units": list(CM_PER_UNIT)},
    )
    static_files["plotly.min.js"] = find_plotly_script()

    def send_static_file(request: Request) -> Response:
        if not (path := static_files.get(request.path_params["name"])):
            raise HTTPException(404)
        return FileResponse(path, media_type=MEDIA_TYPES[path.suffix])

    def send_output_file(name: str | Path, **options: Any) -> Response:
        try:
            return Response(session.workspace.resolve_file(name).read_bytes(), **options)
        except (ReadError, OSError) as error:
            raise HTTPException(404) from error

    def send_thumbnail(request: Request) -> Response:
        if not re.fullmatch(r"[0-9a-f]+\.png", name := request.path_params["name"]):
            raise HTTPException(404)
        return send_output_file(f"{ASSET_DIRECTORY}/{name}", media_type="image/png")

    def send_table(request: Request) -> Response:
        if (name := request.path_params["name"]) not in session.describe_state()["tables"]:
            raise HTTPException(404)
        try:
            session.workspace.refresh_tables().result()
        except PhytomerError as error:
            return PlainTextResponse(f"{name} is not up to date: {error}", 409)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return send_output_file(name, media_type="text/csv", headers=headers)

    def send_experiment(_: Request) -> Response:
        if not session.describe_state()["revision"]:
            return Response("null", media_type="application/json")
        path = session.workspace.directory.get_state_path("report")
        return send_output_file(path, media_type="application/json")

    def accept_plant(request: PlantRequest) -> None:
        session.workspace.set_accepted(request.plant, request.version, request.is_accepted)

    # An action that returns None answers with the app's state.
    actions: dict[str, tuple[type[BaseModel], Callable[[Any], Any]]] = {
        "state": (PathRequest, lambda _: None),
        "browse": (PathRequest, lambda request: list_directory(request.path)),
        "open": (PathRequest, lambda request: session.open_results(resolve_path(request.path))),
        "inputs": (RunRequest, RunRequest.preview_inputs),
        "run": (RunRequest, session.start_run),
        "cancel": (PathRequest, lambda _: session.cancel_run()),
        "refresh": (PathRequest, lambda _: session.workspace.refresh_tables().result()),
        "preview": (PlantRequest, lambda request: session.workspace.load_preview(request.plant)),
        "plant": (PlantRequest, lambda request: session.workspace.load_plant(request.plant)),
        "edit": (EditRequest, lambda request: session.workspace.apply_edit(request)),
        "accept": (PlantRequest, accept_plant),
    }

    def run_action(name: str, body: bytes) -> Response:
        """Answer an action. A refusal that the page explains is a result, not an HTTP error."""
        request_class, action = actions[name]
        try:
            request = request_class.model_validate_json(body)
        except ValidationError as error:
            return PlainTextResponse(str(error), 400)
        try:
            result = action(request) or session.describe_state()
        except Exception as error:
            message = str(error)
            if not isinstance(error, PhytomerError):
                logging.getLogger("phytomer").exception("The action %s failed", name)
                message = f"unexpected {type(error).__name__}: {error}"
            result = {"error": message, "errorType": type(error).__name__}
        return Response(json.dumps(replace_non_finite(result)), media_type="application/json")

    async def handle_action(request: Request) -> Response:
        if (name := request.path_params["name"]) not in actions:
            raise HTTPException(404)
        return await run_in_threadpool(run_action, name, await request.body())

    return [
        Route("/", lambda _: HTMLResponse(page)),
        Route("/static/{name:path}", send_static_file),
        Route(f"/{ASSET_DIRECTORY}/{{name}}", send_thumbnail),
        Route("/tables/{name}", send_table),
        Route("/experiment.json", send_experiment),
        Route("/api/{name}", handle_action, methods=["POST"]),
    ]

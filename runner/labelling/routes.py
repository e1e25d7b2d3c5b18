"""The requests through which a page reads and changes labels. The server checks who sends them."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
from werkzeug import Request, Response

from ...contracts.errors import CliphiveError, SetupError
from ...serve.listening import json_response
from .editor import Editor
from .payloads import Edit, Sheet, Undo
from .store import Stale

Body = TypeVar("Body", bound=Undo)


def label_routes(
    current: Callable[[], Editor], sheet: Callable[[Editor, str], Sheet] = Editor.sheet
) -> dict[str, Callable[[Request], Response]]:
    """Each replies with the sheet of the clip, as it then stands."""
    lock = threading.Lock()

    def read(editor: Editor, request: Request) -> str:
        editor.store.refresh()
        return request.args.get("clip", "")

    def change(editor: Editor, request: Request) -> str:
        edit = _body(request, Edit)
        editor.change(edit.clip, edit.version, edit.label)
        return edit.clip

    def undo(editor: Editor, request: Request) -> str:
        body = _body(request, Undo)
        editor.store.undo(body.clip, body.version)
        return body.clip

    def respond(action: Callable[[Editor, Request], str], request: Request) -> Response:
        try:
            with lock:
                return json_response(200, sheet(editor := current(), action(editor, request)))
        except CliphiveError as error:  # an engine over HTTP may fail too
            return json_response(409 if isinstance(error, Stale) else 400, {"error": str(error)})

    actions = {"GET labels": read, "POST labels/change": change, "POST labels/undo": undo}
    return {route: partial(respond, action) for route, action in actions.items()}


def _body(request: Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=kind)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise SetupError(f"Nothing was saved: {error}.") from error

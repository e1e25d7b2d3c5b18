"""The requests through which a page reads and changes labels. The server checks who sends them."""

import threading
from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from werkzeug import Request

from ...contracts.errors import CliphiveError, SetupError
from .editor import Editor
from .payloads import Edit, EditableGold, Refusal, Undo

Body = TypeVar("Body", bound=Undo)


def label_routes(
    current: Callable[[], Editor],
    editable: Callable[[Editor, str], EditableGold] = Editor.editable,
    clip_of: Callable[[str], str] = str,
) -> dict[str, Callable[[Request], object]]:
    """Each replies with the clip's gold as it then stands. ``clip_of`` turns a page's id into gold's."""
    lock = threading.Lock()

    def reply(editor: Editor, id: str) -> EditableGold:
        made = editable(editor, clip_of(id))
        return replace(made, clip=id or made.clip)

    def read(request: Request) -> EditableGold | Refusal:
        try:
            with lock:
                (editor := current()).store.refresh()
                return reply(editor, request.args.get("clip", ""))
        except CliphiveError as error:  # no failure, in a viewer that only has no gold
            return Refusal(refusal=str(error))

    def change(request: Request) -> EditableGold:
        edit = _body(request, Edit)
        with lock:
            (editor := current()).change(clip_of(edit.clip), edit.version, edit.label)
            return reply(editor, edit.clip)

    def undo(request: Request) -> EditableGold:
        body = _body(request, Undo)
        with lock:
            (editor := current()).store.undo(clip_of(body.clip), body.version)
            return reply(editor, body.clip)

    return {"GET labels": read, "POST labels/change": change, "POST labels/undo": undo}


def _body(request: Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=kind)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise SetupError(f"Nothing was saved: {error}.") from error

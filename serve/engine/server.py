"""The embedded engine over HTTP: the reference for the mapping's defaults."""

from functools import partial

import msgspec
from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer

from ...contracts.base import Value
from ...contracts.engine import Submission
from ...contracts.errors import EngineError, SetupError
from ...contracts.questions import Item, Party, Question
from ..listening import json_response, listen
from .embedded import EmbeddedEngine

_MAX_REQUEST_BYTES = 2**20


class _Answer(Value, frozen=True):
    question_id: str
    party: Party | None = None
    value: str


class _Evaluation(Value, frozen=True):
    answers: list[_Answer]


def engine_server(
    engine: EmbeddedEngine, host: str = "127.0.0.1", port: int = 0
) -> tuple[BaseWSGIServer, str]:
    """A bound server and its URL. Raises ``SetupError`` for a port in use."""
    try:
        return listen(host, port, partial(_respond, engine))
    except (OSError, OverflowError, TypeError, ValueError) as error:
        raise SetupError(
            f"Cannot listen on {host}, port {port} ({error}). "
            "Check --bind, or leave out --port to get a free one."
        ) from error


def _respond(engine: EmbeddedEngine, request: Request) -> Response:
    if "Transfer-Encoding" in request.headers or (request.content_length or 0) > _MAX_REQUEST_BYTES:
        return json_response(413, {"error": "Send at most 1 MiB, with its Content-Length."})
    ledger = engine.snapshot
    match request.method, request.path:
        case "GET", "/questions":
            reply = {"questions": [_question(question) for question in ledger.questions]}
        case "GET", "/meta":
            eager = list(dict.fromkeys(item.question for item in ledger.eager))
            reply = {
                "notice": engine.rulebook.notice,
                "observation_rules": ledger.observation_rules,
                "eager": eager,
            }
        case "POST", "/evaluate":
            try:
                answers = msgspec.json.decode(request.get_data(), type=_Evaluation).answers
                verdict = engine.decide(
                    [Submission(question=a.question_id, party=a.party, value=a.value) for a in answers]
                )
            except (ValueError, RecursionError, EngineError) as error:
                return json_response(400, {"error": str(error)})
            reply = msgspec.structs.asdict(verdict) | {
                "next": verdict.next and _item(verdict.next),
                "likely": [_item(item) for item in verdict.likely],
            }
        case _:
            return json_response(
                404, {"error": "The routes are GET /questions, GET /meta and POST /evaluate."}
            )
    return json_response(200, {"data_version": ledger.version} | reply)


def _item(item: Item) -> dict[str, object]:
    return {"question_id": item.question, "party": item.party}


def _question(question: Question) -> dict[str, object]:
    return {
        "question_id": question.id,
        "subject": question.subject,
        "time_scope": question.time_scope,
        "evidence": {"viewpoint": question.viewpoint, "modality": question.modality},
        "text": question.text,
        "text_self": question.text_self,
        "text_other": question.text_other,
        "values": question.options,
        "note": question.note,
        "group": question.group,
    }

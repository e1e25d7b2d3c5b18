"""An engine reached over HTTP, with its ``data_version`` pinned."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.to_thread
import httpx
from msgspec.structs import replace

from ...contracts.engine import Engine, EngineMapping, Submission, Verdict
from ...contracts.errors import AccessDenied, DataVersionChanged, EngineError, SetupError
from ...contracts.questions import Item, Ledger
from .document import Document
from .transport import RouteNotFound, Transport
from .wire import Wire


@asynccontextmanager
async def open_http_engine(
    url: str, mapping: EngineMapping | None = None, *, network: httpx.AsyncBaseTransport | None = None
) -> AsyncGenerator[Engine]:
    """Read the ledger and try two turns, so that a wrong mapping raises ``SetupError`` before any work.

    ``network`` replaces the real one in tests.
    """
    mapping = mapping or EngineMapping()
    transport = await anyio.to_thread.run_sync(Transport, url, mapping, network)  # it loads certificates
    try:
        try:
            engine = await _connect(transport, mapping)
        except (EngineError, AccessDenied, DataVersionChanged) as error:
            raise SetupError(str(error)) from error.__cause__
        yield engine
    finally:
        with anyio.move_on_after(5, shield=True):
            await transport.client.aclose()


async def _read_wire(transport: Transport, mapping: EngineMapping) -> Wire:
    async def read(route: str) -> Document:
        data, where, headers = await transport.fetch(route)
        return Document(data, where, mapping.ledger, headers)

    questions = await read("questions")
    try:
        meta = await read("meta") if mapping.meta else None
    except RouteNotFound:
        if mapping.meta != EngineMapping().meta:
            raise
        meta = None  # older engines have no such route
    return Wire(mapping, questions, meta)


async def _connect(transport: Transport, mapping: EngineMapping) -> Engine:
    wire = await _read_wire(transport, mapping)
    data, where, headers = await transport.fetch("evaluate", wire.request([]))
    reply = Document(data, where, mapping.reply, headers)
    for setting in "version", "candidates":
        if reply.is_mapped(setting) and reply.find(setting) is None:
            raise reply.error(setting)
    version = wire.version or reply.text("version") or wire.ledger.version
    if mapping.data_version not in (None, version):
        raise EngineError(
            f"The engine at {transport.address} has data_version {version}, not {mapping.data_version}. "
            "Start that version, or change `data_version` under [engine_mapping]."
        )
    if (first := wire.verdict(reply).next) is None:
        raise reply.error("next", "asks no first question: it has nothing at")
    engine = _HttpEngine(transport, mapping, wire, version)
    await engine.evaluate([Submission.of(first, "unknown")])
    return engine


class _HttpEngine:
    def __init__(self, transport: Transport, mapping: EngineMapping, wire: Wire, version: str) -> None:
        self._transport, self._mapping, self._wire = transport, mapping, wire
        self._ledger = replace(wire.ledger, version=version)

    async def ledger(self) -> Ledger:
        return self._ledger

    async def evaluate(self, answers: Sequence[Submission]) -> Verdict:
        try:
            data, where, headers = await self._transport.fetch("evaluate", self._wire.request(answers))
            reply = Document(data, where, self._mapping.reply, headers)
            if stated := reply.text("version"):
                self._expect(self._ledger.version, stated)
            verdict = self._wire.verdict(reply)
        except EngineError as error:
            if not error.retryable:
                # A new ledger refuses old answers and asks new questions, and is then the true cause.
                with suppress(EngineError):
                    await self._check_ledger()
            raise
        if verdict.next is None and not stated:
            await self._check_ledger()  # so that no clip finishes on another version
        answered = {Item(question=answer.question, party=answer.party) for answer in answers}
        if verdict.next and verdict.next in answered:
            raise EngineError(
                f"The engine at {self._transport.address} asks {verdict.next.question} again, although it "
                "was sent the answer. Check [engine_mapping.request] and [engine_mapping.words]."
            )
        return verdict

    async def _check_ledger(self) -> None:
        now = await _read_wire(self._transport, self._mapping)
        self._expect(self._wire.ledger.version, now.ledger.version)

    def _expect(self, pinned: str, found: str) -> None:
        if found != pinned:
            raise DataVersionChanged(
                f"The engine at {self._transport.address} went from data_version {pinned} to {found}. "
                f"Bring back {pinned} to resume this run, or start a new one with another --out."
            )

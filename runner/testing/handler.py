"""The scripted server's HTTP: routes, the key, and the faults that act on a connection."""

import json
import math
import socket
import time
import traceback
from collections.abc import Iterator
from typing import Any

from ...serve.listening import CheckedHandler
from .received import Received
from .script import Fault
from .simulation import Refusal
from .state import ServerState


class Handler(CheckedHandler):
    def __init__(self, scripted: ServerState, *connection: Any) -> None:
        self._scripted = scripted
        super().__init__(*connection)

    def handle(self) -> None:
        self._scripted.connections += 1
        self._scripted.open_sockets.add(self.connection)
        try:
            if not self._scripted.stopped.is_set():
                super().handle()
        finally:
            self._scripted.open_sockets.discard(self.connection)

    def do_GET(self) -> None:
        self._scripted.gets[self.path] += 1
        try:
            self._admit()
            self._send(200, self._page())
        except Refusal as refusal:
            self._send(*self._error(refusal))

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(length)
        if len(data) < length:  # the client gave up while sending
            self.close_connection = True
            return
        try:
            self._admit()
            if self.path == "/tokenize" and self.path in self._scripted.script.traits.routes:
                self._scripted.gets[self.path] += 1
                text: str = _parse(data)["prompt"]  # each character is a token
                self._send(200, {"tokens": list(map(ord, text)), "token_strs": list(text)})
                return
            if self.path != "/v1/chat/completions":
                raise Refusal(404, "Not Found")
            headers = {name.lower(): value for name, value in self.headers.items()}
            with self._scripted.receive(headers, _parse(data)) as (request, fault):
                del data
                response = self._answer(request, fault)
        except Refusal as refusal:
            self._send(*self._error(refusal))
            return
        # Sent only once it no longer counts as in flight, or a client's next request could get a 529.
        if response is None:
            self.close_connection = True
        else:
            self._send(*response, retry_after=fault.retry_after)

    def _admit(self) -> None:
        key = self._scripted.script.api_key
        if self._scripted.script.traits.needs_agent and not self.headers.get("User-Agent"):
            raise Refusal(403, "error code: 1010")
        if self._scripted.booting:
            raise Refusal(503, "Loading model")
        if key and self.path.startswith("/v1") and self.headers.get("Authorization") != f"Bearer {key}":
            raise Refusal(401, "Unauthorized")

    def _page(self) -> object:
        script, kind = self._scripted.script, self._scripted.script.traits
        if self.path == "/v1/models":
            model: dict[str, object] = {"id": kind.id_prefix + script.model, "object": "model", "created": 0}
            model |= {"owned_by": kind.owner} if kind.owner else {}
            model |= {"max_model_len": script.context} if kind.engine == "vllm" else {}
            model |= {"supported_parameters": kind.parameters} if kind.parameters else {}
            return {"object": "list", "data": [model]}
        if self.path not in kind.routes or self.path == "/tokenize":
            raise Refusal(404, "Not Found")
        if self.path == "/metrics":
            return self._scripted.metrics()
        return {
            "/health": {"status": "ok"},
            "/version": {"version": script.version},
            "/props": {"total_slots": script.slots, "default_generation_settings": {"n_ctx": script.context}},
        }[self.path]

    def _error(self, refusal: Refusal) -> tuple[int, object]:
        form = self._scripted.script.traits.errors
        error: dict[str, object] = {"message": str(refusal), "code": refusal.status}
        if form == "param" and refusal.param:
            error |= {"param": refusal.param, "code": "unsupported_parameter"}
        return refusal.status, [{"error": error}] if form == "list" else {"error": error}

    def _answer(self, request: Received, fault: Fault) -> tuple[int, object] | None:
        """The status and body, or ``None`` to close the connection without them."""
        stayed = self._wait(math.inf if fault.hang else self._scripted.script.delay + fault.delay)
        if fault.exit is not None:
            self._scripted.stop(fault.exit)
        if not stayed or fault.drop or fault.exit is not None:
            return None
        if fault.body is not None:
            return fault.status or 200, fault.body
        if fault.status is not None:
            return self._error(Refusal(fault.status, "A scripted fault."))
        try:
            completion = self._scripted.complete(request, fault)
        except Refusal:
            raise
        except Exception as error:
            traceback.print_exc()
            raise Refusal(400, f"The script could not answer: {error!r}") from error
        return 200, "".join(_events(completion)) if request.body.get("stream") else completion

    def _wait(self, seconds: float) -> bool:
        """False when the client hung up meanwhile, which ends a request on a real server too."""
        deadline = time.monotonic() + seconds
        try:
            while (left := deadline - time.monotonic()) > 0:
                self.connection.settimeout(min(left, 3600))
                try:
                    self.connection.recv(1, socket.MSG_PEEK)
                except TimeoutError:
                    continue
                return False
        finally:
            self.connection.settimeout(None)
        return True

    def _send(self, status: int, body: object, *, retry_after: float | str | None = None) -> None:
        if isinstance(body, str):
            text, kind = body, "text/event-stream" if body.startswith(("data:", ":")) else "text/plain"
        else:
            text, kind = json.dumps(body), "application/json"
        data = text.encode()
        head = f"HTTP/1.1 {status} Scripted\r\nContent-Type: {kind}\r\nContent-Length: {len(data)}\r\n"
        if retry_after is not None:
            head += f"Retry-After: {retry_after}\r\n"
        self.wfile.write(f"{head}\r\n".encode() + data)


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON: {error}") from error


def _events(completion: dict[str, Any]) -> Iterator[str]:
    """The completion as a stream: each reply in two pieces, then the usage."""
    head: dict[str, Any] = completion | {"object": "chat.completion.chunk", "choices": [], "usage": None}
    for choice in completion["choices"]:
        name = "reasoning" if "reasoning" in choice["message"] else "content"
        text = choice["message"][name]
        for piece in (
            {"delta": {"role": "assistant", name: text[:8]}, "logprobs": choice["logprobs"]},
            {"delta": {name: text[8:]}, "finish_reason": choice["finish_reason"]},
        ):
            yield f"data: {json.dumps(head | {'choices': [{'index': choice['index']} | piece]})}\n\n"
    yield f"data: {json.dumps(head | {'usage': completion['usage']})}\n\ndata: [DONE]\n\n"

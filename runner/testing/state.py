"""The scripted server's state, and what it does with a chat request."""

import contextlib
import dataclasses
import json
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from .received import Received
from .replies import default_probabilities, default_reply, top_logprobs
from .script import Fault, Script
from .simulation import Refusal, Simulation, text_tokens

_NO_FAULT = Fault()

P = ParamSpec("P")


def _keywords_of(
    _: Callable[P, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Tells a type checker that a constructor takes what another does."""
    return lambda constructor: constructor


class ServerState:
    """All of a ``ScriptedServer`` but its listening socket."""

    @_keywords_of(Script)
    def __init__(self, **script: Any) -> None:
        self.script = Script(**script)
        self.faults = list(self.script.faults)
        self.requests: list[Received] = []
        """Chat requests, in order of arrival."""
        self.gets: Counter[str] = Counter()
        """How often each path was fetched."""
        self.in_flight = self.peak_in_flight = self.connections = 0
        self.exit_status: int | None = None
        self.stopped = threading.Event()
        self.port = self.script.port
        self.open_sockets: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._simulation = Simulation(self.script)
        self._arrivals = 0
        self._ready_at = 0.0
        self._considered: Counter[Fault] = Counter()
        self._fired: Counter[Fault] = Counter()

    @property
    def url(self) -> str:
        """The base URL, ending in ``/v1``."""
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def booting(self) -> bool:
        return time.monotonic() < self._ready_at

    def stop(self, exit_status: int | None = None) -> None:
        """Close every connection, as a crash would."""
        if exit_status is not None:
            self.exit_status = exit_status
        self.stopped.set()
        self._stop_listening()
        for connection in self.open_sockets.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _stop_listening(self) -> None:
        raise NotImplementedError

    def forget_media(self) -> None:
        """Empty the cache that ``uuid`` refers to."""
        with self._lock:
            self._simulation.media.clear()

    def metrics(self) -> str:
        with self._lock:
            return self._simulation.metrics(self.in_flight)

    @contextlib.contextmanager
    def receive(self, headers: dict[str, str], body: Any) -> Generator[tuple[Received, Fault]]:
        """Note a request, find its fault, and count it as in flight inside the block."""
        with self._lock:
            request = Received(self._arrivals + 1, time.time(), headers, body)
            try:
                summary = request.summary()
            except (KeyError, TypeError, AttributeError) as error:
                raise Refusal(400, f"Not a chat request: {error!r}") from error
            self._arrivals += 1
            if self.script.keep_requests:
                self.requests.append(request)
            if self.script.log:
                with Path(self.script.log).open("a", encoding="utf-8") as log:
                    log.write(json.dumps(summary) + "\n")
            if self.script.capacity is not None and self.in_flight >= self.script.capacity:
                raise Refusal(529, "The server is busy.")
            fault = self._fault_for(request)
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            yield request, fault
        finally:
            with self._lock:
                self.in_flight -= 1

    def complete(self, request: Received, fault: Fault) -> dict[str, Any]:
        with self._lock:
            prompt, cached = self._simulation.prefill(request, fault.token_scale)
        kind = self.script.traits
        count = request.body.get("n", 1) if kind.takes_n else 1
        choices = [self._choice(request, index, fault) for index in range(count)]
        generated = sum(text_tokens(choice["message"][kind.reply_field]) for choice in choices)
        with self._lock:
            self._simulation.generated_tokens += generated
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
        } | ({"prompt_tokens_details": {"cached_tokens": cached}} if kind.tells_cached else {})
        return {
            "id": f"chatcmpl-{request.number}",
            "object": "chat.completion",
            "created": int(request.time),
            # vLLM and llama-server have one model; the other kinds stand in for any.
            "model": self.script.model if kind.engine else request.body.get("model"),
            "choices": choices,
            "usage": usage,
        }

    def _choice(self, request: Received, index: int, fault: Fault) -> dict[str, Any]:
        reply: object = fault.text
        odds = None
        if reply is None and self.script.probabilities and request.body.get("logprobs"):
            odds = self.script.probabilities(request)
            reply = max(odds, key=odds.__getitem__)
        if reply is None and self.script.reply:
            reply = self.script.reply(dataclasses.replace(request, sample=index) if index else request)
        if reply is None:
            reply = default_reply(request)
        text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        kind, logprobs = self.script.traits, None
        if request.body.get("logprobs") and kind.logprobs != "none":
            ids = request.body.get("logprob_token_ids", ()) if kind.engine == "vllm" else ()
            top = top_logprobs(
                odds or default_probabilities(text), request.body.get("top_logprobs") or 1, ids
            )
            logprobs = {"content": [top[0] | {"top_logprobs": top if kind.logprobs == "top" else []}]}
        return {
            "index": index,
            "message": {"role": "assistant", "content": None, kind.reply_field: text},
            "logprobs": logprobs,
            "finish_reason": fault.finish_reason,
        }

    def _fault_for(self, request: Received) -> Fault:
        chosen = _NO_FAULT
        for fault in self.faults:
            if not any(fault.containing in text for text in (request.text, *request.media)):
                continue
            self._considered[fault] += 1
            place = self._considered[fault]
            due = place > fault.after and fault.nth in (None, place) and self._fired[fault] != fault.times
            if due and chosen is _NO_FAULT and _claim(fault.once_file):
                self._fired[fault] += 1
                chosen = fault
        return chosen


def _claim(once_file: str | None) -> bool:
    try:
        if once_file:
            Path(once_file).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True

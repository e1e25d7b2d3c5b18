"""An OpenAI-style server that does no work, so that what is measured is the client.

A server that really answered at once would never have many calls in flight. ``POST /hold/N`` makes this one
keep N: each arrival beyond them releases the oldest, and a pause in arrivals releases all.
"""

import argparse
import asyncio
import json
from collections import deque

_ANSWER = json.dumps({"status": "observed", "value": "stops"})
_CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": _ANSWER}}
_USAGE = {"prompt_tokens": 1000, "completion_tokens": 12, "total_tokens": 1012}
_REPLY = {"id": "1", "object": "chat.completion", "created": 0, "model": "tiny"}


def _response(body: object, status: str = "200 OK") -> bytes:
    data = json.dumps(body).encode()
    return (
        f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(data)}\r\n\r\n".encode()
        + data
    )


class InstantServer:
    def __init__(self) -> None:
        self._completion = _response(_REPLY | {"choices": [_CHOICE], "usage": _USAGE})
        self._held: deque[asyncio.StreamWriter] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._hold = 1
        self._seen = {"calls": 0, "bytes": 0, "peak_in_flight": 0}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request, *headers = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
                fields = dict(header.split(": ", 1) for header in headers if header)
                size = left = int(fields.get("content-length", 0))
                while left:
                    left -= len(await reader.readexactly(min(left, 2**20)))
                self._route(request.split()[1], size, writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def _route(self, path: str, size: int, writer: asyncio.StreamWriter) -> None:
        if path == "/v1/chat/completions":
            self._held.append(writer)
            self._seen["calls"] += 1
            self._seen["bytes"] += size
            self._seen["peak_in_flight"] = max(self._seen["peak_in_flight"], len(self._held))
            self._release(self._hold - 1)
            if self._timer:
                self._timer.cancel()
            pause = 3 if len(self._held) > 1 else 0.2  # One alone is the client's readiness probe.
            self._timer = asyncio.get_running_loop().call_later(pause, self._release, 0)
        elif path == "/v1/models":
            writer.write(_response({"object": "list", "data": [{"id": "tiny", "object": "model"}]}))
        elif path.startswith("/hold/"):  # Also reports, and forgets, what has come since the last time.
            writer.write(_response(self._seen))
            self._hold, self._seen = int(path.removeprefix("/hold/")), dict.fromkeys(self._seen, 0)
        else:
            writer.write(_response({"error": {"message": "Not found"}}, "404 Not Found"))

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            self._held.popleft().write(self._completion)


async def main(port: int) -> None:
    server = await asyncio.start_server(InstantServer().serve, "127.0.0.1", port, backlog=4096, limit=2**20)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    asyncio.run(main(parser.parse_args().port))

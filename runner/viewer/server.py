"""The page on a loopback port. Media is read in place, and converted when it is first asked for."""

import io
import mimetypes
import re
import socketserver
import tempfile
from collections.abc import Generator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from ...contracts.errors import SetupError, StorageError
from .page import render
from .report import Report


class Server(socketserver.ThreadingTCPServer):
    """Not an ``HTTPServer``, which looks up this machine's name as it starts, and can stall on that."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"


@contextmanager
def open_server(report: Report, port: int = 0) -> Generator[Server]:
    """A bound server, for the caller to ``serve_forever``. Port 0 takes a free one."""
    page = "".join(render(report, "media", {})).encode()
    with tempfile.TemporaryDirectory(prefix="cliphive-", ignore_cleanup_errors=True) as copies:

        class Handler(_Handler):
            def find(self, address: str) -> tuple[BinaryIO, str] | None:
                if address == "/":
                    return io.BytesIO(page), "text/html; charset=utf-8"
                name = address.removeprefix("/media/")
                path = report.media.path(name, Path(copies))
                return path and (path.open("rb"), mimetypes.guess_type(name)[0] or "image/jpeg")

        try:
            server = Server(("127.0.0.1", port), Handler)
        except (OSError, OverflowError) as error:
            raise SetupError(
                f"Port {port} cannot be used ({error}). Leave out --port for a free one."
            ) from error
        with server:
            yield server


class _Handler(BaseHTTPRequestHandler):
    timeout = 60

    def find(self, address: str) -> tuple[BinaryIO, str] | None:
        raise NotImplementedError

    def handle(self) -> None:
        with suppress(ConnectionError):  # A browser drops a video's connection at every seek.
            super().handle()

    def do_GET(self) -> None:
        # Another site could point its own name at this address, and then read the page.
        if not re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", self.headers.get("Host", "")):
            return self.send_error(403)
        try:
            found = self.find(urlsplit(self.path).path)
        except (OSError, StorageError, ValueError):
            found = None
        if found is None:
            return self.send_error(404)
        with found[0] as file:
            return self._send(file, found[1])

    do_HEAD = do_GET

    def _send(self, file: BinaryIO, kind: str) -> None:
        size = file.seek(0, io.SEEK_END)
        wanted = _byte_range(self.headers.get("Range", ""), size)
        part = range(size) if wanted is None else wanted
        self.send_response(200 if wanted is None else 206 if wanted else 416)
        if wanted is not None:
            self.send_header("Content-Range", f"bytes {f'{part[0]}-{part[-1]}' if part else '*'}/{size}")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(part)))
        self.send_header("Accept-Ranges", "bytes")
        self.end_headers()
        file.seek(part.start)
        for start in part[:: 2**16] if self.command == "GET" else ():
            self.wfile.write(file.read(min(2**16, part.stop - start)))

    def log_message(self, format: str, *args: object) -> None:
        pass


def _byte_range(header: str, size: int) -> range | None:
    """Empty when the bytes asked for are not there; ``None`` when the whole file should be sent."""
    match = re.fullmatch(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", header.strip())
    if match is None:
        return None
    if match[3]:
        return range(max(size - int(match[3]), 0), size)
    return range(int(match[1]), min(int(match[2] or size) + 1, size))

"""The page on a loopback port, for whoever knows its address. A video is made when it is first asked for."""

import hmac
import io
import mmap
import secrets
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import IO, cast

from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer
from werkzeug.utils import send_file

from ...contracts.errors import SetupError
from ...serve.listening import json_response, listen
from .media import MediaFiles
from .page import render
from .report import Report
from .videos import trim_kept_videos

_OPEN_VIDEOS = 8
"""A browser asks for a video again at every seek, so the last few stay open."""


@contextmanager
def open_server(report: Report, port: int = 0) -> Generator[tuple[BaseWSGIServer, str]]:
    """A bound server, for the caller to ``serve_forever``, and the page's URL. Port 0 takes a free one."""
    began, site = time.time(), _Site(report)
    try:
        server, origin = listen("127.0.0.1", port, site.respond)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Port {port} cannot be used ({error}). Leave out --port for a free one.") from error
    try:
        with server:
            yield server, f"{origin}/{site.token}/"
    finally:
        trim_kept_videos(began)


class _Site:
    def __init__(self, report: Report) -> None:
        # In the path and not in a cookie, which a browser would send to every other port as well.
        self.token = secrets.token_hex(16)
        self._page = "".join(render(report, "media", {})).encode()
        self._media = media = report.media
        self._making = {name: threading.Lock() for name in media.videos}
        self._video = lru_cache(_OPEN_VIDEOS)(partial(_open_video, media))

    def respond(self, request: Request) -> Response:
        token, slash, route = request.path.removeprefix("/").partition("/")
        if not (slash and hmac.compare_digest(token.encode(), self.token.encode())):
            return json_response(403, {"error": "Open the whole address that `cliphive view` printed."})
        try:
            response = self._send(request, route.removeprefix("media/"))
        except OSError as error:
            return json_response(
                500, {"error": f"This file cannot be made ({error.strerror}). Free some space."}
            )
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    def _send(self, request: Request, name: str) -> Response:
        if not name:
            return send_file(io.BytesIO(self._page), request.environ, "text/html")
        if name in self._making:
            with self._making[name]:
                video = self._video(name)
            if video:
                return video.send(request)
        elif frame := self._media.open(name):
            with frame:
                return send_file(io.BytesIO(frame.read()), request.environ, "image/jpeg")
        return json_response(404, {"error": "The page has no such file."})


class _OpenVideo:
    """A file that may have no path. Each request maps it, and so has a position of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def send(self, request: Request) -> Response:
        mapped = _Mapped(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        response = send_file(cast("IO[bytes]", mapped), request.environ, "video/mp4", conditional=False)
        response.content_length = len(mapped)
        return response.make_conditional(request, accept_ranges=True, complete_length=len(mapped))

    def __del__(self) -> None:
        self._file.close()


def _open_video(media: MediaFiles, name: str) -> _OpenVideo | None:
    file = media.open(name)
    return file and _OpenVideo(file)


class _Mapped(mmap.mmap):
    def seekable(self) -> bool:
        """``mmap`` says so itself only from Python 3.13."""
        return True

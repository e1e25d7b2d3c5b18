"""A page and its routes on a loopback port, for whoever knows its address."""

import hmac
import io
import mmap
import secrets
import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import IO, cast

from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer
from werkzeug.utils import send_file

from ...contracts.errors import CliphiveError, SetupError
from ...serve.listening import json_response, listen
from .media import MediaFiles
from .videos import trim_kept_videos

Routes = Mapping[str, Callable[[Request], object]]
"""By method and name, such as ``GET clip``. Each gives a ``Response``, or a value to send as JSON."""

_OPEN_VIDEOS = 8
"""A browser asks for a video again at every seek, so the last few stay open."""
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
}


@contextmanager
def open_site(
    page: str, routes: Routes, media: MediaFiles, port: int = 0
) -> Generator[tuple[BaseWSGIServer, str]]:
    """A bound server, for the caller to ``serve_forever``, and the page's URL. Port 0 takes a free one."""
    began, site = time.time(), _Site(page, routes, media)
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
    def __init__(self, page: str, routes: Routes, media: MediaFiles) -> None:
        # In the path and not in a cookie, which a browser would send to every other port as well.
        self.token = secrets.token_hex(16)
        self._routes: Routes = {"GET ": lambda _: Response(page, mimetype="text/html"), **routes}
        self._media = media
        self._making: dict[str, threading.Lock] = {}
        self._video = lru_cache(_OPEN_VIDEOS)(partial(_open_video, media))

    def respond(self, request: Request) -> Response:
        token, slash, route = request.path.removeprefix("/").partition("/")
        if not (slash and hmac.compare_digest(token.encode(), self.token.encode())):
            return json_response(403, {"error": "Open the whole address that cliphive printed."})
        method = "GET" if request.method == "HEAD" else request.method
        if method != "GET" and not (request.origin == f"http://{request.host}" and request.is_json):
            return json_response(403, {"error": "Only cliphive's own page may change anything."})
        try:
            if handle := self._routes.get(f"{method} {route}"):
                result = handle(request)
                response = result if isinstance(result, Response) else json_response(200, result)
                response.cache_control.no_store = True
            else:
                response = self._send_media(request, route.removeprefix("media/"))
        except CliphiveError as error:
            response = json_response(400, {"error": str(error)})
        except OSError as error:
            response = json_response(500, {"error": f"A file cannot be read or made ({error.strerror})."})
        response.headers.update(_HEADERS)
        return response

    def _send_media(self, request: Request, name: str) -> Response:
        """A video is made when it is first asked for."""
        if name in self._media.videos:
            with self._making.setdefault(name, threading.Lock()):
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

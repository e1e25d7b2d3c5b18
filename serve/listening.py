"""What our own HTTP servers share: how they listen, and whom they answer."""

import ipaddress
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec
from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server


def listen(host: str, port: int, respond: Callable[[Request], Response]) -> tuple[BaseWSGIServer, str]:
    """A bound server and its URL. Its ``serve_forever`` returns on Ctrl-C."""
    ipv6 = ":" in host
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    # Bound here, since werkzeug would look up this machine's name, and exit the process for a port in use.
    with socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=ipv6) as bound:
        app = Request.application(respond)
        server = make_server(host, port, app, threaded=True, request_handler=_Handler, fd=bound.fileno())
    return server, f"http://{f'[{host}]' if ipv6 else host}:{server.port}"


def json_response(status: int, body: object) -> Response:
    """Bytes are JSON already."""
    content = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return Response(content, status, mimetype="application/json")


class CheckedHandler(BaseHTTPRequestHandler):
    """Prints nothing, and refuses a request that was meant for another host, whatever its route."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    error_content_type = "application/json"
    error_message_format = '{"error": "%(explain)s"}'

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may leave at any time, and a browser does at every seek.
            super().handle()

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        bound, reached = getattr(self.server, "host", ""), self.connection.getsockname()[0]
        if all(is_own_host(host, bound, reached) for host in self.headers.get_all("Host", ())):
            return True
        self.send_error(403, explain="The Host header names another machine. Use the address as printed.")
        return False

    def log_message(self, format: str, *args: Any) -> None:
        """A request's path may hold a token."""


class _Handler(CheckedHandler, WSGIRequestHandler):
    timeout = 60

    def log(self, type: str, message: str, *args: Any) -> None:
        """werkzeug logs each request here, and not through ``log_message``."""


def is_own_host(header: str, bound: str, reached: str) -> bool:
    """Whether a ``Host`` header fits a server that listens on ``bound``, reached at the address ``reached``.

    A web site can point its own name at loopback, and its scripts may then read whatever answers there.
    So on loopback only names that no site can own are answered. A server that was put on a network
    cannot know the names that it has there, and takes any.
    """
    if not ipaddress.ip_address(reached.removeprefix("::ffff:")).is_loopback:
        return True
    match = re.fullmatch(r"(?:\[([^]]+)\]|([\w.-]+?)\.?)(?::\d*)?", header.strip().lower())
    name = (match[1] or match[2]) if match else ""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        own = {"localhost", socket.gethostname().lower(), bound.lower()} - {""}
        return name in own or name.endswith((".localhost", ".internal"))
    return True

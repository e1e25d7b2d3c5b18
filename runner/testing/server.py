"""The scripted server: its port, and its life."""

import socketserver
import sys
import threading
import time
from functools import partial
from typing import Any, Self

from .handler import Handler
from .state import ServerState


class ScriptedServer(ServerState):
    """Serves on loopback, from threads, inside a ``with`` block. The keywords are ``Script``'s fields.

    ``faults`` is a plain list that a test may change while the server runs.
    """

    def __enter__(self) -> Self:
        self._listener = _Listener(self)
        self.port = self._listener.server_address[1]
        self._ready_at = time.monotonic() + self.script.boot_seconds
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _stop_listening(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 2048

    def __init__(self, scripted: ScriptedServer) -> None:
        super().__init__(("127.0.0.1", scripted.port), partial(Handler, scripted))

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is no error
            super().handle_error(request, client_address)

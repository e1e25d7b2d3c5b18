"""``cliphive engine serve``."""

import signal
import sys

from ...contracts.errors import SetupError
from ...serve.engine.server import engine_server
from ..inputs.engines import load_engine, rulebook_path


def serve(rulebook: str = "sample", *, port: int = 0, bind: str = "127.0.0.1", language: str = "en") -> int:
    """Offer the embedded engine over HTTP, and print its URL. It runs until it is interrupted.

    Parameters
    ----------
    rulebook
        A rulebook file, or `sample`.
    port
        0 takes a free one.
    bind
        The address to listen on. The server asks for no key.
    language
        Language of the questions.
    """
    if (path := rulebook_path(rulebook)) is None:
        raise SetupError("An engine at a URL is served already. Give a rulebook file, or `sample`.")
    engine = load_engine(path, language)
    server, url = engine_server(engine, bind, port)
    with server:
        print(url, flush=True)
        print(f"Serving {path}, data_version {engine.snapshot.version}. Ctrl-C ends it.", file=sys.stderr)
        server.serve_forever()
    return 128 + signal.SIGINT

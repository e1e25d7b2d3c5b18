"""A scripted OpenAI-compatible server, for testing without a model. It needs only the standard library.

In a thread::

    with ScriptedServer(faults=[Fault(nth=3, status=503)]) as server:
        ...  # call server.url, then look at server.requests

As a process: ``python -m cliphive.runner.testing --port 8000``.
"""

from .kinds import Kind, KindName
from .received import Part, Received
from .replies import default_reply
from .script import Fault, Script
from .server import ScriptedServer

__all__ = ["Fault", "Kind", "KindName", "Part", "Received", "Script", "ScriptedServer", "default_reply"]

"""The pod's first process: arms the timer, then runs the command in its arguments as the server.

This file is sent to the pod as text, so it uses only the standard library. The container's disk is
wiped by a restart, which is why the times it obeys are absolute and come from the environment.
vLLM imports the same text as ``cliphive_pod`` for its middleware.
"""

import hmac
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

EXITED = "cliphive: the server exited with status"
OPEN_ROUTES = ("/health", "/metrics", "/version")


class Gate:
    """ASGI middleware. vLLM's key leaves /invocations, /tokenize and more open; this closes them."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app
        self.expected = f"Bearer {os.environ['VLLM_API_KEY']}".encode()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            if hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self.expected):
                with suppress(OSError):
                    Path(os.environ["CLIPHIVE_POD_HEARD"]).touch()
            elif scope["path"] not in OPEN_ROUTES:
                await send({"type": "http.response.start", "status": 401, "headers": []})
                await send({"type": "http.response.body", "body": b'{"error": "Unauthorized"}'})
                return
        await self.app(scope, receive, send)


def ask(method: str, url: str, body: object = None) -> None:
    """RunPod gives each pod a key that is good for this pod alone."""
    try:
        headers = {
            "Authorization": f"Bearer {os.environ['RUNPOD_API_KEY']}",
            "Content-Type": "application/json",
            "User-Agent": "cliphive",
        }
        data = None if body is None else json.dumps(body).encode()
        urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=20).close()
    except Exception as error:
        print(f"cliphive: {method} {url} failed: {error!r}", flush=True)


def runpodctl(*words: str) -> None:
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(["runpodctl", *words], timeout=20)


def end_pod(why: str) -> None:
    """Ask in every way until it happens: a pod's key may be refused in some. A stop frees the GPU."""
    print(f"cliphive: ending this pod, because {why}", flush=True)
    api, pod = os.environ["CLIPHIVE_RUNPOD_API_URL"], os.environ.get("RUNPOD_POD_ID", "")
    rest, graphql = f"{api}/pods/{pod}", api.removesuffix("/v2") + "/graphql"
    which = f"(input: {{podId: {json.dumps(pod)}}})"
    while True:
        for _ in range(3):
            ask("DELETE", rest)
            time.sleep(1)
        ask("POST", graphql, {"query": f"mutation {{ podTerminate{which} }}"})
        runpodctl("remove", "pod", pod)
        ask("POST", f"{rest}/action", {"action": "stop"})
        ask("POST", graphql, {"query": f"mutation {{ podStop{which} {{ id }} }}"})
        runpodctl("pod", "stop", pod)
        runpodctl("stop", "pod", pod)  # as its older versions have it
        time.sleep(15)


def keep_time(ends_at: float, heard: Callable[[], float], idle: float) -> None:
    while time.time() < min(ends_at, heard() + idle):
        time.sleep(0.2)
    end_pod("its time is up" if time.time() >= ends_at else "its runner has gone silent")


def main() -> None:
    ends_at, ready_by, boot, idle = map(float, os.environ["CLIPHIVE_POD_TIMES"].split())
    # A container's first process ignores any signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if time.time() >= ends_at:
        end_pod("its time is up")
    booted = time.time() + boot
    note = Path(tempfile.gettempdir(), f"cliphive-{os.urandom(8).hex()}", "heard")

    def heard() -> float:
        return note.stat().st_mtime if note.exists() else booted

    threading.Thread(target=keep_time, args=(ends_at, heard, idle), daemon=True).start()
    try:
        note.parent.mkdir()
        note.with_name("cliphive_pod.py").write_text(os.environ["CLIPHIVE_POD_SCRIPT"])
        path = os.pathsep.join(filter(None, [str(note.parent), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, "CLIPHIVE_POD_HEARD": str(note)}
        environment.pop("RUNPOD_API_KEY", None)
        status = subprocess.call(sys.argv[1:], env=environment)
    except OSError as error:
        print(f"cliphive: {error}", flush=True)
        status = 127
    print(EXITED, status, flush=True)
    # RunPod now restarts the container, and with it the idle clock, so a crash loop needs its own end.
    if not note.exists() and time.time() > ready_by:
        end_pod("its server does not start")
    sys.exit(status or 1)


if __name__ == "__main__":
    main()

"""The pod's first process: arms the timer, then runs the command in its arguments as the server.

This file is sent to the pod as text, so it uses only the standard library. The container's disk is
wiped by a restart, which is why the times it obeys are absolute and come from the environment.
vLLM imports the same text as ``cliphive_pod`` for its middleware.

A pod that may be kept warm passes from run to run, so no time in its environment could be right. Its
runner sets the timer with a header, and until it has, the pod allows itself just the time to boot.
"""

import hmac
import json
import math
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
TIMER_HEADER = "cliphive-timer"
"""Three numbers: a count of such requests, the seconds that are left, and 1 if no run is using the pod."""


def read_timer(note: Path, ends_at: float) -> tuple[float, ...]:
    """As the header last set it, but with the time at which it fires."""
    try:
        return tuple(map(float, note.with_name("timer").read_text().split()))
    except OSError:
        return 0, ends_at, 0


def set_timer(note: Path, header: bytes) -> bool:
    """False if that is too late, or cannot be done."""
    with suppress(OSError, ValueError):
        count, seconds, is_idle = map(float, header.split())
        last, ends_at, _ = read_timer(note, math.inf)
        if count > last and time.time() < ends_at:
            draft = note.with_name(f"timer-{os.getpid()}")
            draft.write_text(f"{count} {time.time() + seconds} {is_idle}")
            draft.replace(note.with_name("timer"))
            return True
    return False


class Gate:
    """ASGI middleware. vLLM's key leaves /invocations, /tokenize and more open; this closes them."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app
        self.expected = f"Bearer {os.environ['VLLM_API_KEY']}".encode()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            headers = dict(scope["headers"])
            if hmac.compare_digest(headers.get(b"authorization", b""), self.expected):
                note = Path(os.environ["CLIPHIVE_POD_HEARD"])
                with suppress(OSError):
                    note.touch()
                if (timer := headers.get(TIMER_HEADER.encode())) and not set_timer(note, timer):
                    return await refuse(send, 409, "The timer was not set")
            elif scope["path"] not in OPEN_ROUTES:
                return await refuse(send, 401, "Unauthorized")
        return await self.app(scope, receive, send)


async def refuse(send: Any, status: int, error: str) -> None:
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": json.dumps({"error": error}).encode()})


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


def keep_time(note: Path, first_end: float, booted: float, silence: float) -> None:
    while True:
        _, ends_at, is_idle = read_timer(note, first_end)
        if time.time() >= ends_at:
            end_pod("its time is up")
        if not is_idle and time.time() >= (note.stat().st_mtime if note.exists() else booted) + silence:
            end_pod("its runner has gone silent")
        time.sleep(0.2)


def main() -> None:
    ends_at, ready_by, boot, idle = map(float, os.environ["CLIPHIVE_POD_TIMES"].split())
    if seconds := os.environ.get("CLIPHIVE_POD_FIRST_SECONDS"):
        ends_at = time.time() + float(seconds)
    # A container's first process ignores any signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if time.time() >= ends_at:
        end_pod("its time is up")
    note = Path(tempfile.gettempdir(), f"cliphive-{os.urandom(8).hex()}", "heard")
    threading.Thread(target=keep_time, args=(note, ends_at, time.time() + boot, idle), daemon=True).start()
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
    if read_timer(note, ends_at)[2]:
        end_pod("its server has ended, and no run is using it")
    sys.exit(status or 1)


if __name__ == "__main__":
    main()

"""RunPod's pod API and proxy on loopback, with faults to order.

Every request and reply is checked against ``SHAPES``, our own summary of RunPod's specification, and
also against the specification itself when ``CLIPHIVE_RUNPOD_SPEC`` names its file. A pod either stands
in front of a server that the test runs (``upstream``), or really runs its start command (``programs``).
"""

import functools
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import jsonschema

KEY = "rpa_ACCOUNT0KEY0FOR0TESTS"


def _object(required, optional=None, closed=False):
    return {
        "type": "object",
        "required": list(required),
        "properties": required | (optional or {}),
        "additionalProperties": not closed,
    }


def _list(item):
    return {"type": "array", "items": item}


TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
COUNT, MAYBE_TEXT = {"type": "integer", "minimum": 1}, {"type": ["string", "null"]}
_CONTAINER = {
    "args": TEXT,
    "disk": COUNT,
    "ports": _list(TEXT),
    "env": {"type": "object", "additionalProperties": TEXT},
    "cloud": {"enum": ["SECURE", "COMMUNITY"]},
    "mounts": _object({}, {"network": _list(_object({"volumeId": TEXT, "path": TEXT}, closed=True))}, True),
}
_GPU = _object({"id": TEXT}, {"count": COUNT, "minCudaVersion": TEXT}, closed=True)
_POD = _object(
    _CONTAINER
    | dict.fromkeys(("id", "name", "image", "createdAt"), TEXT)
    | dict.fromkeys(("registry", "dataCenterId", "template", "startedAt"), MAYBE_TEXT)
    | {
        "status": {"enum": ["PROVISIONING", "STARTING", "RUNNING", "EXITED", "ERROR", "TERMINATED"]},
        "actions": _list(TEXT),
        "cost": NUMBER,
        "locked": FLAG,
        "globalNetworking": _object({"enabled": FLAG}),
        "runtime": {"type": ["object", "null"], "properties": {"uptime": {"type": "integer"}}},
    },
    {"gpu": _GPU},
)
SHAPES = {
    "CreatePodRequest": _object(
        {"name": TEXT, "image": TEXT, "gpu": _GPU}, _CONTAINER | {"dataCenterIds": _list(TEXT)}, closed=True
    ),
    "PodActionRequest": _object({"action": {"enum": ["start", "stop", "restart", "terminate"]}}, closed=True),
    "Pod": _POD,
    "ListPodsResponse": _object({"pods": _list(_POD)}),
    "ListGpuTypesResponse": _object(
        {"gpus": _list(_object({"id": TEXT, "price": _object({"secure": NUMBER, "community": NUMBER})}))}
    ),
    "ErrorResponse": _object({"title": TEXT, "status": {"type": "integer"}, "detail": TEXT}),
}


@functools.cache
def _validators(shape):
    schemas = [SHAPES[shape]]
    if path := os.environ.get("CLIPHIVE_RUNPOD_SPEC"):
        schemas.append({"$ref": f"#/components/schemas/{shape}", "components": _components(path)})
    return [jsonschema.Draft202012Validator(schema) for schema in schemas]


@functools.cache
def _components(path):
    import yaml

    return yaml.safe_load(Path(path).read_text())["components"]


def violations(shape, value):
    return [f"{shape}: {error.message}" for check in _validators(shape) for error in check.iter_errors(value)]


# Stands in for a model server: it notes how it was started, asks for its key, and can be told to die.
STUB_SERVER = """
import json, os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

if os.environ.get("STUB_DIES"):
    sys.exit(os.environ["STUB_DIES"])

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == "Bearer " + os.environ["VLLM_API_KEY"]
        if allowed and self.path.endswith("/die"):
            print("the stub was told to die", flush=True)
            os._exit(0)
        if allowed and "CLIPHIVE_POD_HEARD" in os.environ:
            import cliphive_pod
            open(os.environ["CLIPHIVE_POD_HEARD"], "w").close()
        self.send_response(200 if allowed else 401)
        self.end_headers()
        facts = {"pid": os.getpid(), "argv": sys.argv[1:], "env": list(os.environ)}
        self.wfile.write(json.dumps(facts).encode())

    def log_message(self, *_):
        pass

HTTPServer(("127.0.0.1", int(os.environ.get("STUB_PORT") or sys.argv[-1])), Handler).serve_forever()
"""


# Stands in for vLLM with our middleware: what the gate lets through goes to the server at STUB_UPSTREAM.
GATED_SERVER = """
import asyncio, http.client, os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from cliphive_pod import Gate

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path.endswith("/die"):
            os._exit(1)

        async def forward(scope, receive, send):
            upstream = http.client.HTTPConnection("127.0.0.1", int(os.environ["STUB_UPSTREAM"]))
            upstream.request(self.command, self.path, body, {"Content-Type": "application/json"})
            response = upstream.getresponse()
            await send({"status": response.status, "type": response.getheader("Content-Type", "")})
            await send({"body": response.read()})

        async def send(message):
            if "status" in message:
                self.send_response(message["status"])
                self.send_header("Content-Type", message["type"])
                self.end_headers()
            else:
                self.wfile.write(message["body"])

        headers = [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        asyncio.run(Gate(forward)({"type": "http", "path": self.path, "headers": headers}, None, send))

    do_POST = do_GET

    def log_message(self, *_):
        pass

ThreadingHTTPServer(("127.0.0.1", int(os.environ["STUB_PORT"])), Handler).serve_forever()
"""


def stub_programs(folder, server=STUB_SERVER):
    """A folder for ``PATH`` whose ``vllm`` is that server."""
    folder.mkdir()
    (folder / "vllm").write_text(f"#!{sys.executable} -S\n{server}")
    (folder / "vllm").chmod(0o755)
    (folder / "python3").symlink_to(sys.executable)
    return folder


def free_port():
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]


class FakePod:
    def __init__(self, pod_id, request, cost, hidden_for=0.0):
        self.id, self.request, self.cost = pod_id, request, cost
        self.status = "RUNNING"
        self.listed_at = time.monotonic() + hidden_for
        self.started = time.monotonic()
        self.starts = 0
        self.log = []
        self.port = None
        self.container = None

    def say(self, line, source="container"):
        self.log.append({"source": source, "line": line, "ts": f"{time.time():.6f}"})

    def kill_container(self):
        if self.container is not None and self.container.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.container.pid, signal.SIGKILL)

    def shown(self):
        defaults = {"image": "other", "args": "", "disk": 50, "ports": [], "env": {}, "mounts": {}}
        running = self.status == "RUNNING"
        return (
            defaults
            | {name: value for name, value in self.request.items() if name != "dataCenterIds"}
            | dict.fromkeys(("registry", "dataCenterId", "template", "startedAt"))
            | {
                "id": self.id,
                "status": self.status,
                "actions": ["terminate"],
                "cloud": self.request.get("cloud", "SECURE"),
                "cost": self.cost if running else 0.0,
                "locked": False,
                "globalNetworking": {"enabled": False},
                "runtime": {"uptime": int(time.monotonic() - self.started)} if running else None,
                "createdAt": "2026-01-01T00:00:00Z",
            }
        )


class FakePods:
    """Use as a context manager. On leaving it asserts that nothing broke the specification."""

    def __init__(self, *, upstream=None, programs=None):
        self.upstream, self.programs = upstream, programs
        self.faults = {"create": [], "list": [], "get": [], "delete": []}
        """Statuses for each route's next requests. For a create: "500 but made", "dropped" and "held" too."""
        self.failing = {}
        """A status for all of a route's requests."""
        self.prices = {"NVIDIA L40S": 1.09, "NVIDIA L40": 0.99, "NVIDIA RTX 6000 Ada Generation": 0.77}
        self.sold_out = set()
        self.extras = True
        """Whether there are a catalogue, logs and actions."""
        self.page_size = None
        self.hidden_for = 0.0
        self.pod_may_delete = True
        self.pod_may_use_graphql = False
        self.boot_log = []
        self.gated = {}
        """The token that opens each gated model on the stand-in Hub."""
        self.pods, self.made, self.requests, self.broken = {}, [], [], []
        self.closing = threading.Event()
        self._lock = threading.RLock()
        self._threads = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        # Named as ours are, so only the lease tells it apart.
        self.stranger = self.add_stranger("cliphive-0123456789abcdef")

    def add_stranger(self, name):
        pod = FakePod(f"other{len(self.pods)}", {"name": name}, 2.5)
        self.pods[pod.id] = pod
        return pod

    @property
    def environment(self):
        return {
            "RUNPOD_API_KEY": KEY,
            "CLIPHIVE_RUNPOD_API_URL": f"{self.url}/v2",
            "CLIPHIVE_RUNPOD_PROXY_URL": f"{self.url}/proxy/{{pod_id}}/{{port}}",
            "HF_ENDPOINT": f"{self.url}/hub",
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
        }

    @property
    def left(self):
        """The ids of the pods that were made here and still exist."""
        return [pod.id for pod in self.made if pod.id in self.pods]

    def count(self, route):
        return sum(name == route for name, _ in self.requests)

    def __enter__(self):
        self._spawn(self._server.serve_forever, 0.02)
        return self

    def __exit__(self, kind, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        with self._lock:
            for pod in self.made:
                pod.kill_container()
        for thread in self._threads:
            thread.join()
        if kind is None:
            assert self.broken == []
            assert not [path for _, path in self.requests if "/other" in path], "a stranger's pod was touched"

    def _spawn(self, target, *arguments):
        self._threads.append(threading.Thread(target=target, args=arguments))
        self._threads[-1].start()

    def make(self, request):
        with self._lock:
            cost = self.prices.get(request["gpu"]["id"], 3.0) * request["gpu"].get("count", 1)
            pod = FakePod(f"pod{len(self.made)}x", request, cost, self.hidden_for)
            for line in self.boot_log:
                pod.say(line)
            self.pods[pod.id] = pod
            self.made.append(pod)
            if self.programs:
                pod.port = free_port()
                self._spawn(self._keep_running, pod)
            return pod

    def end(self, pod, status):
        with self._lock:
            pod.status = status
            pod.kill_container()
            if status == "TERMINATED":
                self.pods.pop(pod.id, None)

    def _keep_running(self, pod):
        """As on RunPod: a container that exits starts again, on a wiped disk."""
        command = json.loads(pod.request["args"])
        assert pod.request["env"]["CLIPHIVE_RUNPOD_API_URL"].startswith(self.url)
        while True:
            with self._lock:
                if pod.status != "RUNNING" or self.closing.is_set():
                    return
                disk = self.programs.parent / f"{pod.id}-disk{pod.starts}"
                disk.mkdir()
                given = {"RUNPOD_POD_ID": pod.id, "RUNPOD_API_KEY": f"key-of-{pod.id}", "TMPDIR": str(disk)}
                pod.container = subprocess.Popen(
                    command["entrypoint"] + command["cmd"],
                    env=pod.request["env"] | given | {"PATH": str(self.programs), "STUB_PORT": str(pod.port)},
                    cwd=disk,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    start_new_session=True,
                )
                pod.started, pod.starts = time.monotonic(), pod.starts + 1
            with pod.container as container:
                for line in container.stdout:
                    pod.say(line.rstrip("\n"))
            self.closing.wait(0.2)


_ROUTES = {
    "create": ("POST", "/v2/pods"),
    "list": ("GET", "/v2/pods"),
    "get": ("GET", "/v2/pods/([^/]+)"),
    "delete": ("DELETE", "/v2/pods/([^/]+)"),
    "logs": ("GET", "/v2/pods/([^/]+)/logs"),
    "action": ("POST", "/v2/pods/([^/]+)/action"),
    "catalog": ("GET", "/v2/catalog/gpus"),
}


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, fake, *arguments):
        self.fake = fake
        with suppress(ConnectionError):  # a client that is killed
            super().__init__(*arguments)

    def log_message(self, *_):
        pass

    def _send(self, status, data=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _reply(self, status, shape, value, headers=None):
        self.fake.broken += violations(shape, value)
        kind = "application/problem+json" if status >= 400 else "application/json"
        self._send(status, json.dumps(value).encode(), {"Content-Type": kind, **(headers or {})})

    def _problem(self, status, detail="as the test ordered"):
        value = {"title": self.responses[status][0], "status": status, "detail": detail}
        self._reply(status, "ErrorResponse", value, {"Retry-After": "1"} if status == 429 else None)

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline().strip() or "0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _handle(self):
        fake, address, body = self.fake, urlsplit(self.path), self._body()
        if not address.path.startswith("/v2/") and KEY in str(self.headers):
            fake.broken.append(f"the account key was sent to {address.path}")
        if match := re.fullmatch(r"/proxy/([^/]+)/8000(/.*)", self.path):
            return self._proxy(fake.pods.get(match[1]), match[2], body)
        if match := re.fullmatch(r"/hub/(.+)/resolve/main/config.json", address.path):
            token = fake.gated.get(match[1])
            shut = token is not None and self.headers["Authorization"] != f"Bearer {token}"
            return self._send(401, headers={"X-Error-Code": "GatedRepo"}) if shut else self._send(200)
        if (self.command, self.path) == ("POST", "/graphql"):
            return self._graphql(json.loads(body)["query"])
        for route, (method, pattern) in _ROUTES.items():
            if method == self.command and (match := re.fullmatch(pattern, address.path)):
                return self._api(route, match.groups(), parse_qs(address.query), body)
        fake.broken.append(f"no such route: {self.command} {self.path}")
        return self._problem(404)

    do_GET = do_POST = do_DELETE = do_HEAD = _handle

    def _graphql(self, query):
        fake = self.fake
        call = r'mutation { pod(Terminate|Stop)\(input: {podId: "(\w+)"}\)( { id })? }'
        if not (match := re.fullmatch(call, query)):
            fake.broken.append(f"no such mutation: {query}")
        elif fake.pod_may_use_graphql and self.headers["Authorization"] == f"Bearer key-of-{match[2]}":
            fake.end(fake.pods[match[2]], "TERMINATED" if match[1] == "Terminate" else "EXITED")
            return self._send(200, b'{"data": {}}')
        return self._send(200, b'{"errors": [{"message": "Unauthorized"}]}')

    def _api(self, route, ids, query, body):
        fake = self.fake
        fake.requests.append((route, self.path))
        own_key = bool(ids) and self.headers["Authorization"] == f"Bearer key-of-{ids[0]}"
        if not own_key and self.headers["Authorization"] != f"Bearer {KEY}":
            return self._problem(401, f"no access for {self.headers['Authorization']}")
        if own_key and route == "delete" and not fake.pod_may_delete:
            return self._problem(403)
        if route in ("logs", "action", "catalog") and not fake.extras:
            return self._problem(404)
        fault = fake.faults[route].pop(0) if fake.faults.get(route) else fake.failing.get(route)
        if isinstance(fault, int):
            return self._problem(fault)
        if route == "create":
            return self._create(json.loads(body), fault)
        if route == "list":
            return self._list(int(query.get("cursor", ["0"])[0]))
        if route == "catalog":
            return self._reply(
                200, "ListGpuTypesResponse", {"gpus": list(map(_gpu_type, fake.prices.items()))}
            )
        if (pod := fake.pods.get(ids[0])) is None:
            return self._problem(404, "pod not found")
        if route == "delete":
            fake.end(pod, "TERMINATED")
            return self._send(204)
        if route == "logs":
            log = [entry for entry in pod.log if query.get("source") in (None, [entry["source"]])]
            events = "".join(f"id: {entry['ts']}\ndata: {json.dumps(entry)}\n\n" for entry in log[-300:])
            return self._send(200, events.encode(), {"Content-Type": "text/event-stream"})
        if route == "action":
            fake.broken += violations("PodActionRequest", action := json.loads(body))
            fake.end(pod, {"stop": "EXITED", "restart": "RUNNING"}[action["action"]])
        return self._reply(200, "Pod", pod.shown())

    def _create(self, request, fault):
        fake = self.fake
        if problems := violations("CreatePodRequest", request):
            fake.broken += problems
            return self._problem(422)
        if KEY in json.dumps(request):
            fake.broken.append("the account key was put in a pod")
        if request["gpu"]["id"] in fake.sold_out:
            return self._problem(400, "There are no instances currently available.")
        pod = fake.make(request)
        if fault == "held":
            fake.closing.wait()
        elif fault == "500 but made":
            self._problem(500)
        elif fault != "dropped":
            self._reply(201, "Pod", pod.shown())
        return None

    def _list(self, start):
        pods = [pod.shown() for pod in list(self.fake.pods.values()) if time.monotonic() >= pod.listed_at]
        if self.fake.page_size is None:
            return self._reply(200, "ListPodsResponse", {"pods": pods})
        end = start + self.fake.page_size
        paging = {"hasNextPage": end < len(pods), "nextCursor": str(end) if end < len(pods) else None}
        return self._reply(200, "ListPodsResponse", {"pods": pods[start:end], "pagination": paging})

    def _proxy(self, pod, path, body):
        port = pod and (pod.port or (self.fake.upstream and urlsplit(self.fake.upstream).port))
        if not port or pod.status != "RUNNING":
            return self._send(502 if pod else 404, b"<html>Waiting for service to respond</html>")
        headers = {"Content-Type": "application/json", "Authorization": self.headers["Authorization"] or ""}
        headers |= {name: value for name, value in self.headers.items() if name.startswith("cliphive-")}
        locked = not pod.port and path not in ("/health", "/metrics", "/version")
        if locked and headers["Authorization"] != f"Bearer {pod.request['env']['VLLM_API_KEY']}":
            return self._send(401, b'{"error": "Unauthorized"}')
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=100)
        try:
            connection.request(self.command, path, body, headers)
            response = connection.getresponse()
            reply = response.status, response.read(), {"Content-Type": response.getheader("Content-Type", "")}
        except (OSError, http.client.HTTPException):
            reply = 502, b"<html>Bad gateway</html>"
        finally:
            connection.close()
        return self._send(*reply)


def _gpu_type(entry):
    name, usd = entry
    tiers = {"price": {"secure": usd, "community": usd / 2}, "maxCount": {"secure": 8, "community": 8}}
    facts = {"pool": None, "manufacturer": "NVIDIA", "memory": 48, "secure": True, "community": True}
    return {"id": name, "name": name, **facts, **tiers}

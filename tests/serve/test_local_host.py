"""The embedded host: choosing files, setting up against a hub of our own, and the real server."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import anyio
import httpx
import psutil
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.serve.hosts.local import DEFAULT_MODEL, LocalHost, files, install
from cliphive.serve.hosts.local import host as local
from cliphive.serve.video import probe_media

from tests.support.stubborn import is_running
from tests.support.waiting import until

FILES = {"eye-Q4_K_M.gguf": b"GGUF" + bytes(3000), "eye-Q8_0.gguf": b"GGUF", "mmproj-eye-f16.gguf": b"GGUF!"}


class Hub(BaseHTTPRequestHandler):
    """As much of a model hub as a download needs, with one repository."""

    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        if "/org/eye/" not in self.path + "/":
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if self.path.startswith("/api/"):
            listing = [{"type": "file", "path": n, "size": len(d), "oid": "0"} for n, d in FILES.items()]
            return self.reply(200, json.dumps(listing).encode(), {})
        if self.command == "GET":
            self.server.downloads.append(name)
            self.server.flowing.wait(60)
        etag = hashlib.sha256(FILES[name]).hexdigest()
        return self.reply(200, FILES[name], {"ETag": f'"{etag}"', "X-Repo-Commit": "a" * 40})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for header in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Also an empty cache, and a llama-server on PATH that prints its arguments."""
    (tmp_path / "llama-server").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "llama-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads, server.flowing = [], threading.Event()
        server.handle_error = lambda *_: None  # a cancelled download
        server.flowing.set()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.flowing.set()
        server.shutdown()


async def launch(model, log):
    """The endpoint, and the arguments that the server got."""
    host = LocalHost(model, log=log)
    await host.prepare()
    endpoint = await host.start()
    await host.wait_exit()
    await host.stop()
    return endpoint, log.read_text()


def test_a_repositorys_files_are_chosen_by_tag():
    names = ["README.md", "m-IQ4_K_M.gguf", "m-Q4_K_M.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf"]
    split = ["big/m-F16-00001-of-00002.gguf", "big/m-F16-00002-of-00002.gguf"]
    assert files.choose_files("o/m", names + split) == (["m-Q4_K_M.gguf"], "mmproj-F16.gguf")
    assert files.choose_files("o/m:f16", names + split)[0] == split
    with pytest.raises(SetupError, match="no Q2_K file"):
        files.choose_files("o/m:Q2_K", names)
    with pytest.raises(SetupError, match="--host vllm"):
        files.choose_files("o/m", ["model.safetensors"])


async def test_a_file_runs_with_the_projector_beside_it(tmp_path, hub):
    model = tmp_path / "eye-2B-Q8_0.gguf"
    with pytest.raises(SetupError, match="No such file"):
        await LocalHost(str(model)).prepare()
    model.write_bytes(b"<html>")
    with pytest.raises(SetupError, match="not a GGUF"):
        await LocalHost(str(model)).prepare()
    model.write_bytes(b"GGUF")
    with pytest.raises(SetupError, match="no mmproj"):
        await LocalHost(str(model)).prepare()
    for name in ("mmproj-eye-1B-Q8_0.gguf", "mmproj-eye-2B-f16.gguf"):
        (tmp_path / name).touch()
    endpoint, arguments = await launch(str(model), tmp_path / "log")
    assert endpoint.model == "eye-2B-Q8_0"
    assert f"--mmproj {tmp_path}/mmproj-eye-2B-f16.gguf --alias eye-2B-Q8_0 --host 127.0.0.1" in arguments


async def test_set_up_survives_a_cancel_runs_once_for_two_and_then_needs_no_hub(tmp_path, hub, monkeypatch):
    hub.flowing.clear()
    others = set(psutil.Process().children(recursive=True))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(LocalHost("org/eye").prepare)
        await until(lambda: hub.downloads)
        helpers = set(psutil.Process().children(recursive=True)) - others
        tasks.cancel_scope.cancel()
    assert len(helpers) == 3  # the guardian, its backstop and the installer
    assert not any(map(is_running, helpers))
    assert files.find_model("org/eye") is None

    hub.downloads.clear()
    heard = []
    async with anyio.create_task_group() as tasks:
        for _ in range(2):
            tasks.start_soon(LocalHost("org/eye", report=lambda *event: heard.append(event)).prepare)
        await until(lambda: any("another cliphive process" in what for what, _, _ in heard))
        hub.flowing.set()
    assert hub.downloads == ["eye-Q4_K_M.gguf", "mmproj-eye-f16.gguf"]
    assert heard[-1] == ("model", 3009, 3009)

    monkeypatch.setattr(local, "find_spec", lambda name: None)  # any further set-up would now fail
    endpoint, arguments = await launch("org/eye", tmp_path / "log")
    assert endpoint.model == "org/eye"
    assert f"--model {tmp_path}/cache/cliphive/models/org--eye/eye-Q4_K_M.gguf" in arguments


async def test_each_failure_of_set_up_has_its_fix(tmp_path, hub, monkeypatch):
    with pytest.raises(SetupError, match="--base-url"):
        LocalHost("some-hosted-model")
    with pytest.raises(SetupError, match="does not offer org/typo"):
        await LocalHost("org/typo").prepare()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(SetupError, match="needs the network once"):
        await LocalHost("org/eye").prepare()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "llama-server"))
    with pytest.raises(SetupError, match="XDG_CACHE_HOME"):
        await LocalHost().prepare()
    monkeypatch.setattr(local, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install '\.\[local\]'"):
        await LocalHost().prepare()


async def test_a_stalled_download_ends(hub, monkeypatch):
    hub.flowing.clear()
    monkeypatch.setattr(local, "_SETUP_STALL", 0.5)
    with pytest.raises(SetupError, match="no progress"):
        await LocalHost("org/eye").prepare()


def test_too_little_disk_is_found_before_the_download(hub, monkeypatch, capfd):
    monkeypatch.setattr(install.shutil, "disk_usage", lambda path: SimpleNamespace(free=10**8))
    monkeypatch.setattr(files, "find_model", lambda model: ("text", "vision"))
    monkeypatch.setattr(files, "find_server", lambda model: None)
    monkeypatch.setattr(install.shutil, "which", lambda name: None)
    assert install.main(DEFAULT_MODEL) == 1
    assert "has 0.1 GB free" in capfd.readouterr().out


def test_the_default_model_runs_on_the_tested_build_and_others_on_the_users_own(hub, tmp_path):
    assert files.find_server(DEFAULT_MODEL) is None
    (ours := files.server_folder() / "bin" / "llama-server").parent.mkdir(parents=True)
    ours.touch()
    (files.server_folder() / files.READY).touch()
    assert files.find_server(DEFAULT_MODEL) == ours
    assert files.find_server("org/eye") == tmp_path / "llama-server"


def test_the_users_own_server_stands_in_where_ours_cannot_be_installed(hub, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(install.shutil, "disk_usage", lambda path: SimpleNamespace(free=10**8))
    monkeypatch.setattr(files, "find_model", lambda model: ("text", "vision"))
    assert install.main(DEFAULT_MODEL) == 0
    assert "cannot be installed" in capfd.readouterr().out
    assert files.find_server(DEFAULT_MODEL) == tmp_path / "llama-server"


@pytest.mark.llama
@pytest.mark.timeout(1200)
async def test_the_real_server_sees_a_picture_wants_its_key_and_ends(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")  # other tests may be using the cores
    host = LocalHost()
    others = set(psutil.Process().children(recursive=True))
    url = "data:image/jpeg;base64," + base64.b64encode(probe_media().jpegs[0]).decode()
    content = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "What color is this?"},
    ]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 12, "temperature": 0}
    try:
        await host.prepare()
        endpoint = await host.start()
        retrying = httpx.AsyncHTTPTransport(retries=8)
        async with httpx.AsyncClient(base_url=endpoint.base_url, transport=retrying, timeout=300) as client:
            while (await client.get("/health")).status_code != 200:  # noqa: ASYNC110
                await anyio.sleep(0.1)
            assert (await client.post("/chat/completions", json=body)).status_code == 401
            key = {"Authorization": f"Bearer {endpoint.api_key}"}
            reply = (await client.post("/chat/completions", json=body, headers=key)).json()
        tree = set(psutil.Process().children(recursive=True)) - others
        assert not any(endpoint.api_key in word for process in tree for word in process.cmdline())
    finally:
        await host.stop()
    assert "red" in reply["choices"][0]["message"]["content"].lower()
    assert reply["model"] == endpoint.model == DEFAULT_MODEL
    assert reply["usage"]["prompt_tokens"] < 100  # one tile
    assert len(tree) == 3
    assert not any(map(is_running, tree))

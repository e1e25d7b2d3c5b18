"""The canary on the embedded model, through the real llama-server and the real Ollama."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import anyio
import psutil
import pytest

from cliphive.serve.hosts.local import DEFAULT_MODEL, LocalHost, files

from tests.support.paths import ROOT
from tests.support.waiting import wait_for


@pytest.mark.llama
@pytest.mark.timeout(1200)
def test_the_canary_passes_on_the_embedded_default(place, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")  # other tests may be using the cores
    place.furnish(clips=1, questions=2, strategy="staged")
    lines = [" ".join(line.split()) for line in place.run(verb="canary").splitlines()]
    for check in (
        "the model answers",
        "video tokens",
        "the whole prompt arrives",
        "the prefix cache",
        "the server stops",
    ):
        assert any(line.startswith(f"ok {check}") for line in lines), lines


@pytest.mark.llama
@pytest.mark.timeout(1200)
def test_the_first_run_prints_the_readmes_lines(place, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    place.inputs = ["probe12", "--ids=s02", "--no-canary", "--out=run"]
    printed, shown = (
        [" ".join(line.split()) for line in text.splitlines()]
        for text in (place.run(), (ROOT / "README.md").read_text())
    )
    for start in ("clip contact", "s02 ", "Against gold", "Blind:", "This small model", "Charts need more"):
        (line,) = (line for line in printed if line.startswith(start))
        assert line in shown
    assert not any(line.startswith("Gates") for line in printed)


@contextmanager
def ollama(home, context):
    """A server of the test's own, with the embedded model's files. It pulls nothing."""
    anyio.run(LocalHost().prepare, backend="trio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context),
    }
    sources = "".join(f"FROM {path}\n" for path in files.find_model(DEFAULT_MODEL))
    (home / "Modelfile").write_text(f"{sources}PARAMETER num_thread 1\n")
    quiet = {"env": env, "cwd": home, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["ollama", "serve"], **quiet) as server:
        try:
            wait_for(is_listening)
            subprocess.run(["ollama", "create", "SmolVLM2-500M"], check=True, **quiet)
            yield f"--base-url=127.0.0.1:{port}"
        finally:
            for process in [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]:
                process.kill()
            shutil.rmtree(home / ".ollama", ignore_errors=True)


@pytest.mark.llama
@pytest.mark.timeout(1200)
@pytest.mark.skipif(not shutil.which("ollama"), reason="needs Ollama")
@pytest.mark.parametrize(("context", "status", "result"), [(4096, 0, "ok"), (2048, 4, "failed")])
def test_probe12_passes_on_ollama_unless_its_context_drops_frames(place, tmp_path, context, status, result):
    place.inputs = ["probe12", "--decoding=schema", "--order-check=0", "--out=run"]
    with ollama(tmp_path, context) as address:
        output = " ".join(place.run(address, verb="canary", status=status).split())
    assert f"{result} the whole prompt arrives" in output
    assert ("OLLAMA_CONTEXT_LENGTH" in output) == (result == "failed")

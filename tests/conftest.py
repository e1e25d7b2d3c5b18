"""Fixtures that any test may ask for."""

import os
import re
import signal

import pytest

from .support.cli import command, place

__all__ = ["command", "place"]

_USERS_OWN = re.compile(r"(OPENAI|OPENROUTER|NVIDIA|RUNPOD|VLM_PROVIDER|VLLM)_(API_KEY|BASE_URL)|SBENCH_\w+")


def pytest_configure():
    """`pytest &` and `nohup` ignore these signals, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path_factory, monkeypatch):
    """No test sees the user's keys, providers, leases or caches; only real models share the downloads."""
    for name in filter(_USERS_OWN.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    if not any(request.node.get_closest_marker(marker) for marker in ("llama", "vllm")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))

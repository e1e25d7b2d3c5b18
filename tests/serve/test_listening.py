"""Every server of ours answers only to names that are its own."""

import socket
from contextlib import contextmanager

import httpx
import pytest

from cliphive.runner.testing import ScriptedServer
from cliphive.serve.listening import is_own_host

from tests.support.engines import served
from tests.support.runs import Clip, Turn, write_run
from tests.support.viewing import build_report, serving


@contextmanager
def viewer(folder):
    with serving(build_report([write_run(folder / "run", {"a": Clip([Turn("q", "x")])})])) as url:
        yield url


@contextmanager
def engine(folder):
    with served() as url:
        yield f"{url}/questions"


@contextmanager
def scripted(folder):
    with ScriptedServer() as server:
        yield f"{server.url}/models"


@pytest.mark.parametrize("start", [viewer, engine, scripted])
def test_a_request_under_a_sites_name_is_refused_on_any_route(tmp_path, start):
    with start(tmp_path) as url, httpx.Client(trust_env=False) as client:
        for method in ("GET", "HEAD", "POST"):
            assert client.request(method, url, headers={"Host": "site.example"}).status_code == 403
        assert "Host header" in client.get(url, headers={"Host": "site.example"}).text
        assert client.get(url).status_code == 200
        assert client.get(url, headers={"Host": "localhost:9"}).status_code == 200  # as through a tunnel


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1:80", "[::1]:80", "0.0.0.0:80", "LocalHost.", "a.localhost", "host.docker.internal:80"],
)
def test_loopback_answers_to_names_that_no_site_can_own(host):
    assert is_own_host(host, "127.0.0.1", "127.0.0.1")


@pytest.mark.parametrize("reached", ["127.0.0.1", "127.0.1.1", "::1", "::ffff:127.0.0.1"])
def test_loopback_refuses_names_that_only_look_like_its_own(reached):
    hosts = ("", "site.example", "127.0.0.1.site.example", "localhost.site.example", "localhost@site.example")
    assert [host for host in hosts for bound in ("", "0.0.0.0") if is_own_host(host, bound, reached)] == []


def test_a_server_that_was_put_on_a_network_stays_reachable_by_name():
    assert is_own_host("rules.lab.example:8100", "0.0.0.0", "192.0.2.7")
    assert is_own_host("rules.lab.example:8100", "rules.lab.example", "127.0.1.1")
    assert is_own_host(f"{socket.gethostname()}:8100", "0.0.0.0", "127.0.1.1")

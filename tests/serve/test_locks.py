"""Locks on a file system that has none."""

import errno
import os
import socket
import subprocess
import sys

import pytest

from cliphive.serve.locks import is_locked, locking


@pytest.fixture
def path(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    return tmp_path / "0-of-1.jsonl"


def test_one_holds_it_at_a_time_and_leaves_nothing_behind(path):
    with locking(path, 0) as first, locking(path, 0) as second:
        assert (first, second, is_locked(path)) == (True, False, True)
    assert (is_locked(path), list(path.parent.iterdir())) == (False, [path])


def test_a_holder_that_died_here_or_fell_silent_elsewhere_is_replaced(path):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    mark = path.with_name(f".{path.name}.holder")
    for holder, silent, free in (
        (f"{socket.gethostname()} {dead.pid}", False, True),
        ("another-node 1", False, False),
        ("another-node 1", True, True),
    ):
        mark.write_text(holder)
        if silent:
            os.utime(mark, (0, 0))
        with locking(path, 0) as held:
            assert held == free

"""A process tree that is hard to end, and ways to watch it.

As a script, ``stubborn.py FOLDER`` starts four workers: a plain one, one in its own session, one that
ignores SIGTERM, and a double-forked daemon that does both. Each process leaves its id in the folder.
"""

import os
import signal
import sys
import time
from pathlib import Path

NAMES = ("server", "plain", "session", "deaf", "daemon")


def command(folder):
    return [sys.executable, "-S", __file__, str(folder)]


def is_running(process):
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def started(folder):
    """The tree's processes by name, once all of them run."""
    import psutil

    from .waiting import until

    await until(lambda: all((folder / name).exists() for name in NAMES))
    tree = {name: psutil.Process(int((folder / name).read_text())) for name in NAMES}
    for name in NAMES:
        (folder / name).unlink()
    return tree


def survivors(tree):
    return [name for name, process in tree.items() if is_running(process)]


def _live(folder, name):
    if name in ("session", "daemon"):
        os.setsid()
    if name in ("deaf", "daemon"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if name == "daemon" and os.fork():
        os._exit(0)
    if name == "server":
        signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b"asked to stop\n"), os._exit(0)))
    (folder / f"{name}.part").write_text(str(os.getpid()))
    (folder / f"{name}.part").rename(folder / name)
    time.sleep(150)  # a failed test leaves nothing for long
    os._exit(0)


if __name__ == "__main__":
    for worker in NAMES[1:]:
        if not os.fork():
            _live(Path(sys.argv[1]), worker)
    _live(Path(sys.argv[1]), "server")

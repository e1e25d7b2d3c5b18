"""What tests of the library share: both event loops, a few clips and questions, and own servers."""

import functools
import inspect
import json
import shlex
import sys

import anyio
import psutil
import pytest

from cliphive.runner import Experiment
from cliphive.runner.testing import ScriptedServer

from .clips import make_clips
from .stubborn import is_running

QUESTIONS = [
    {"question_id": "weather", "text": "What falls from the sky?", "values": ["rain", "snow"]},
    {"question_id": "light", "text": "How bright is the road?", "values": ["day", "night"]},
]


def on_loops(*backends):
    """Makes an async test into a plain one for each event loop."""

    def decorate(test):
        @functools.wraps(test)
        def run(*, backend, **fixtures):
            anyio.run(functools.partial(test, **fixtures), backend=backend)

        backend = inspect.Parameter("backend", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        run.__signature__ = inspect.Signature([*inspect.signature(test).parameters.values(), backend])
        return pytest.mark.parametrize("backend", backends)(run)

    return decorate


on_both = on_loops("trio", "asyncio")


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    return make_clips(tmp_path_factory.mktemp("clips"), 8, 0.5)


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted


@pytest.fixture
def load(tmp_path):
    """Gives an experiment of two questions, asked directly."""
    path = tmp_path / "questions.json"
    path.write_text(json.dumps({"questions": QUESTIONS}))
    return functools.partial(Experiment.load, None, questions=path, strategy="direct", video="frames-2")


def own_server(folder, *, deaf=False, **script):
    """A ``serve_cmd`` that notes each server's process id. A ``deaf`` one ignores SIGTERM."""
    (folder / "script.json").write_text(json.dumps(script))
    words = [sys.executable, "-m", "cliphive.runner.testing", "--script", str(folder / "script.json")]
    note = f"echo $$ >> {shlex.quote(str(folder / 'pids'))}"
    return f"trap '' {'TERM' if deaf else 'USR1'}; {note}; exec {shlex.join(words)} --port {{port}}"


def started_servers(folder):
    return [int(pid) for pid in (folder / "pids").read_text().split()] if (folder / "pids").exists() else []


def running_servers(folder):
    return [
        pid for pid in started_servers(folder) if psutil.pid_exists(pid) and is_running(psutil.Process(pid))
    ]

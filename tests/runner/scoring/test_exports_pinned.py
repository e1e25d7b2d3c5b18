"""The public names and signatures. Users rely on them: add to these lists, and change nothing in them."""

import inspect
import subprocess
import sys

import pytest

from cliphive import runner


def test_the_public_names():
    assert runner.__all__ == [
        "Answer",
        "CanaryReport",
        "Chunk",
        "Clip",
        "ClipResult",
        "CliphiveError",
        "Comparison",
        "Experiment",
        "Item",
        "Kept",
        "MediaSpec",
        "Method",
        "Option",
        "Question",
        "ResultDict",
        "Runner",
        "Said",
        "SceneTable",
        "Score",
        "Statistics",
        "Verdict",
        "compare",
        "open_runner",
        "read_run",
        "score",
        "walks_chunks",
    ]
    assert [getattr(runner, name).__name__ for name in runner.__all__] == runner.__all__
    assert set(runner.__all__) <= set(dir(runner))
    with pytest.raises(AttributeError):
        _ = runner.Session


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return " ".join(each.name + "=" * (each.kind is each.KEYWORD_ONLY) for each in found)


def test_the_signatures():
    assert parameters(runner.open_runner) == "experiment wait= share= host= engine= strategy= on_record="
    methods = {
        "analyze": "self clip clip_id= priority= wait= on_record=",
        "stream": "self clip clip_id= priority= wait=",
        "canary": "self clip on_record=",
        "drain": "self seconds",
        "wait_ready": "self",
        "statistics": "self",
    }
    assert {name: parameters(getattr(runner.Runner, name)) for name in methods} == methods
    shown = {name for name in dir(runner.Runner(None)) if not name.startswith("_")}
    assert shown == {*methods, "ready", "folder"}


def test_the_statistics():
    assert " ".join(runner.Statistics.__struct_fields__) == (
        "server_up servers servers_up clips_active callers_waiting calls_waiting "
        "sequences_in_flight sequence_limit "
        "clips_finished clips_failed calls failed_attempts restarts "
        "prompt_tokens cached_tokens completion_tokens usd"
    )


def test_importing_them_loads_nothing_slow():
    code = "import sys; from cliphive.runner import *; print(*{'openai', 'av', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []

"""A whole run on real vLLM. One story covers all, since each boot takes minutes on a small machine."""

import shlex
import signal
import sys
from collections import Counter

import psutil
import pytest

from cliphive.contracts.records import CallRecord, ClipRecord, EventRecord

from tests.support.paths import TESTS
from tests.support.stubborn import is_running
from tests.support.waiting import wait_for

BOOT = 900


@pytest.mark.vllm
@pytest.mark.timeout(3 * BOOT)
def test_a_run_passes_its_canary_and_survives_a_killed_engine_and_a_killed_runner(place):
    place.furnish(clips=10, questions=3)
    launcher = shlex.join([sys.executable, str(TESTS.parent / "tools" / "vllm_cpu.py"), "serve"])
    # vLLM's processes write their titles over their environment, so they are noted while they live.
    flags = (
        f"--serve-cmd={launcher} --port {{port}}",
        f"--profile={TESTS / 'profiles' / 'tiny-qwen3vl.toml'}",
        "--model=tiny",
        "--video=frames-4",
        "--concurrency=2",
    )
    trees = []

    def finished():
        return len(place.records(ClipRecord))

    def events(name):
        return [event for event in place.records(EventRecord) if event.name == name]

    def note_tree():
        trees.extend(psutil.Process(run.pid).children(recursive=True))

    run = place.start(*flags)
    run.until(lambda: finished() >= 2, BOOT)
    results = {check["name"]: check["result"] for check in events("canary_passed")[0].data["checks"]}
    for name in ("video tokens are as expected", "the whole prompt arrives", "the prefix cache hits"):
        assert results[name] == "ok", run.output

    note_tree()
    (engine,) = (process for process in trees if "EngineCor" in process.name())
    engine.kill()
    run.until(lambda: len(events("server_ready")) == 2, BOOT)
    assert not any(map(is_running, trees))
    before = finished()
    run.until(lambda: finished() > before)

    note_tree()
    run.kill()
    run.finish(-signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, trees)) and not place.processes(), 10)
    assert finished() < 10

    place.start(*flags).finish(0, BOOT)
    assert len(place.rows()) == place.items
    assert "provider_fail" not in {row["status"] for row in place.rows()}
    assert set(Counter((call.clip, call.key) for call in place.records(CallRecord)).values()) == {1}

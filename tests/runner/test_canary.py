"""The canary: each check passes and fails, and six faults from the field are impossible or caught."""

import re

import pytest

from cliphive.contracts.records import CallRecord
from cliphive.runner.testing import Fault, ScriptedServer

ASKED = "What falls"
TABLE = "Fill in a scene table"
PROFILE = 'matches = ["scripted"]\nformula = "per-frame"\nframe_tokens = 67\nmax_tokens = 256\n'
LOOP = "The car turns left and " * 80


@pytest.fixture
def place(place):
    place.furnish(clips=2, strategy="staged")
    profile(place)
    return place


def profile(place, more=""):
    (place.folder / "profiles").mkdir(exist_ok=True)
    (place.folder / "profiles" / "mine.toml").write_text(PROFILE + more)


def results(output):
    lines = re.findall(r"^  (ok|warning|failed|not checked) +([^:]+):", output, re.MULTILINE)
    return {name: result for result, name in lines}


def canary(place, *flags, status=0, **script):
    with ScriptedServer(**{"kind": "vllm", "context": 8192} | script) as server:
        return place.run("--base-url", server.url, *flags, verb="canary", status=status)


def asked(server):
    """The probes that only count tokens get no answer."""
    return sum(ASKED in each.question and each.body["max_tokens"] > 1 for each in server.requests)


def test_a_good_set_up_passes_every_check_and_is_projected(place):
    output = place.run(place.serve_cmd(kind="vllm", context=8192), verb="canary")
    assert list(results(output).values()) == ["ok"] * 10
    assert "Projected for 2 clips" in output


@pytest.mark.parametrize(
    ("script", "check", "fix"),
    [
        ({"faults": [Fault(containing=ASKED, status=422)]}, "the model answers", "profile"),
        ({"alternate_roles": True}, "roles are accepted", "fold_system"),
        ({"context": 600}, "prompt plus max_tokens fits", "longer context"),
        ({"faults": [Fault(token_scale=0.1)]}, "video tokens are as expected", "max_pixels"),
        (
            {"faults": [Fault(containing=TABLE, nth=3, token_scale=8 / 7)]},  # seven frames cost eight
            "the whole prompt arrives",
            "longer context",
        ),
        (
            {"faults": [Fault(containing="part 0", text="<think>Hm", finish_reason="length")]},
            "nothing is truncated or looping",
            "--max-tokens",
        ),
        (
            {"faults": [Fault(containing=ASKED, text=f"<think>{LOOP}</think>rain")]},
            "nothing is truncated or looping",
            "--temperature",
        ),
        ({"faults": [Fault(containing=ASKED, text="Hard to say.")]}, "the format holds", "--decoding schema"),
        (
            {"faults": [Fault(containing=ASKED, after=3, text="Hard to say.")]},
            "the format holds on a repeat",
            "--temperature 0",
        ),
        ({"prefix_cache": False}, "the prefix cache hits", "prefix caching"),
    ],
)
def test_each_fault_fails_its_own_check_with_the_fix(place, script, check, fix):
    output = canary(place, status=4, **script)
    assert [name for name, result in results(output).items() if result == "failed"] == [check]
    assert fix in output
    assert check in place.status()["stopped_by"]


def test_a_server_that_cannot_be_confirmed_ended_fails_the_last_check(place, monkeypatch):
    from cliphive.contracts.errors import NotEnded
    from cliphive.serve.hosts.process import ProcessHost

    async def stop(host, stop=ProcessHost.stop):
        await stop(host)
        raise NotEnded("It is still there.")

    monkeypatch.setattr(ProcessHost, "stop", stop)
    assert results(place.run(place.serve_cmd(), verb="canary", status=5))["the server stops"] == "failed"


def test_a_server_that_ignores_the_rate_of_a_whole_file_is_caught(place):
    stuck = {"choices": [{"message": {"content": "OK"}}], "usage": {"prompt_tokens": 5968}}
    faults = [Fault(containing=TABLE, after=2, body=stuck)]  # after the table itself, and it with no video
    output = canary(place, "--video=full", "--send-file", faults=faults, status=4)
    assert results(output)["the frame rate has an effect"] == "failed"


def test_what_a_server_cannot_show_is_not_checked(place):
    found = results(canary(place, kind="plain", model="unheard-of"))
    assert {name for name, result in found.items() if result != "ok"} == {
        "prompt plus max_tokens fits",
        "video tokens are as expected",
        "the prefix cache hits",
        "the server stops",
    }
    assert set(found.values()) == {"ok", "not checked"}


def test_a_wrong_word_is_reported_and_fails_nothing(place):
    wrong = Fault(containing="part 1", text='{"status": "observed", "value": "drizzle"}')
    assert results(canary(place, faults=[wrong]))["the format holds"] == "warning"


def test_a_tiny_models_profile_makes_format_checks_warnings(place):
    profile(place, "lenient_canary = true")
    assert (
        results(canary(place, faults=[Fault(containing="part 1", text="Hm")]))["the format holds"]
        == "warning"
    )


def test_a_run_reuses_a_passed_canary_and_does_not_repeat_it(place):
    with ScriptedServer() as server:
        for _ in range(2):
            place.run("--base-url", server.url, verb="canary")
        assert asked(server) == 2 * (3 + 1)  # its checks always reach the server
        server.requests.clear()
        assert not results(place.run("--base-url", server.url))
    assert asked(server) == place.items - 3
    assert len(place.observed()) == place.items


def test_a_failed_canary_stops_the_run_and_none_of_its_replies_is_reused(place):
    with ScriptedServer(faults=[Fault(token_scale=0.1)]) as server:
        place.run("--base-url", server.url, status=4)
        assert asked(server) == 3 + 1
        assert place.rows() == place.records(CallRecord) == []
        server.faults.clear()
        server.requests.clear()
        place.run("--base-url", server.url, "--video=frames-4")  # a setting may change, in the same folder
    assert asked(server) == place.items + 1


def test_a_server_lost_during_the_canary_is_no_verdict_on_the_set_up(place):
    server = place.serve_cmd(faults=[{"containing": ASKED, "exit": 1}])
    assert "exited with status 1" in place.run(server, "--restarts=0", status=3)


def test_runaway_notes_are_impossible_since_every_call_has_a_cap_and_what_hits_it_is_caught(place):
    runaway = Fault(text=LOOP, finish_reason="length")
    with ScriptedServer(faults=[runaway]) as server:
        output = place.run("--base-url", server.url, "--strategy=chunked", status=4)
    assert results(output)["nothing is truncated or looping"] == "failed"
    assert all(0 < request.body["max_tokens"] <= 256 for request in server.requests)


def test_refused_roles_are_caught_and_the_stated_fix_works(place):
    assert "fold_system = true" in canary(place, alternate_roles=True, status=4)
    profile(place, "fold_system = true")
    assert results(canary(place, alternate_roles=True))["roles are accepted"] == "ok"


@pytest.mark.parametrize(
    ("setting", "limit"), [("context = 40960", "36864"), ("max_batched_tokens = 8192", "31872")]
)
def test_a_context_or_media_item_over_the_limit_is_impossible_since_nothing_boots(place, setting, limit):
    (place.folder / "big.toml").write_text(f'extends = "molmo2-8b"\n{setting}\n')
    assert limit in place.run("--serve-cmd=touch booted # {port}", "--profile=big.toml", status=2)
    assert not (place.folder / "booted").exists()


def test_a_job_that_waits_for_its_server_is_impossible_since_it_ends_one_that_will_not_stop(place):
    # tests/end_to_end/test_shards.py shows the same after the death of a shard.
    deaf = place.serve_cmd(before="trap '' TERM;")
    assert results(place.run(deaf, verb="canary"))["the server stops"] == "ok"


def test_a_servers_default_temperature_is_impossible_and_a_format_that_flips_is_caught(place):
    with ScriptedServer(faults=[Fault(containing=ASKED, after=3, text="KEEP nothing")]) as server:
        output = place.run("--base-url", server.url, status=4)
    assert results(output)["the format holds on a repeat"] == "failed"
    assert {request.body["temperature"] for request in server.requests} == {0}
    assert "temperature" in place.run("--base-url", server.url, "--n=3", "--temperature=0", status=2)


def test_status_sees_a_canary_at_work(place):
    with ScriptedServer(faults=[Fault(containing=ASKED, status=422)]) as server:
        place.run("--base-url", server.url, verb="canary", status=4)
    (place.out / "records" / "0-of-1.jsonl").write_bytes(b"")
    assert place.status()["last_activity"] is not None


def test_an_interrupted_canary_keeps_its_replies_and_still_checks_the_cache(place):
    with ScriptedServer(kind="vllm", context=8192, faults=[Fault(containing="part 2", hang=True)]) as server:
        started = place.start("--base-url", server.url)
        journal = place.out / "logs" / "canary-0-of-1.jsonl"
        started.until(lambda: journal.exists() and journal.read_text().count('"type":"call"') == 3)
        started.terminate()
        started.finish(143)
    with ScriptedServer(kind="vllm", context=8192) as server:
        output = place.run("--base-url", server.url)
    assert results(output)["the prefix cache hits"] == "ok"
    assert sum("part 0" in request.question for request in server.requests) == 1  # the other clip's
    assert [call.reused_from for call in place.records(CallRecord)] == [None] * 8

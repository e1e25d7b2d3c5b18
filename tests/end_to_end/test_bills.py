"""Every billed reply counts, a cap that cannot be kept is refused, and an unknown cost is never $0."""

import itertools
import json
import math
import signal

import anyio
import pytest

from cliphive.actors.recorder import Recorder
from cliphive.actors.supervisors.spend import MOST_UNPRICED_FAILURES, Spend
from cliphive.contracts.errors import AccessDenied, CallError, CostUnknown
from cliphive.contracts.events import Spent
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.model import Request, Usage
from cliphive.runner import Experiment, open_runner
from cliphive.runner.folder.money import Money
from cliphive.runner.folder.read import money_of
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.model import open_model
from cliphive.serve.model.usage import read_usage

from tests.support.talker import completion, events, http, talker

BILL = {"usage": {"cost": 0.01}}
PART = {"choices": [{"delta": {"content": "{"}}]}
ASK = Request(purpose="predicate", text="What falls?", max_tokens=9, temperature=0)


@pytest.mark.parametrize(
    ("response", "usage"),
    [
        (http(completion(finish="error", **BILL)), Usage(cost=0.01)),
        (http({"choices": []} | BILL), Usage(cost=0.01)),
        (http({"choices": "none"} | BILL), Usage(cost=0.01)),
        (http({"choices": [{"error": {"code": 502}}]} | BILL), Usage(cost=0.01)),
        (http({"error": {"code": 402}} | BILL), Usage(cost=0.01)),
        (http({"error": {"message": "flagged"}} | BILL, 403), Usage(cost=0.01)),
        (events(PART, {"error": {"code": 502}}, BILL), Usage(cost=0.01)),
        (events(PART, BILL), Usage(cost=0.01)),
        (
            http(f"data: {json.dumps(BILL)}\n\n".encode(), kind="text/event-stream", missing=9),
            Usage(cost=0.01),
        ),
        # The server may have done the work, and does not say.
        (http(json.dumps(completion()).encode()[:-1], missing=9), Usage()),
        (http({"error": {"code": 502}}), Usage()),
        (http(b"<html>", 524), Usage()),
        (b"", Usage()),
        # It turned the request away.
        (http({"error": {"code": 429}}), None),
        (http({}, 429), None),
        (http({}, 400), None),
    ],
)
async def test_a_failure_tells_what_it_cost(response, usage):
    with talker(lambda key: response) as server:
        async with open_model(Endpoint(base_url=server.url)) as model:
            with pytest.raises((CallError, AccessDenied)) as caught:
                await model.complete(ASK, None)
    assert caught.value.usage == usage


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"prompt_tokens": "many", "cost": "0.5"}, 0.5),
        ({"cost": -1}, None),
        ({"cost": math.nan}, None),
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0, "is_byok": True}, None),
    ],
)
def test_a_cost_is_read_apart_from_the_other_figures(reported, cost):
    assert read_usage(reported).cost == cost


@pytest.mark.parametrize("flags", [(), ("--shards=2",)])
def test_unusable_replies_count_against_the_cap_over_all_tries(place, flags):
    place.furnish(clips=6, questions=3)
    finishes = itertools.cycle(["error", "stop", "error"])
    with talker(lambda key: http(completion(finish=next(finishes), **BILL))) as server:
        for _ in range(2):
            output = place.run(
                f"--base-url={server.url}", "--no-canary", "--spend-cap=0.105", *flags, status=3
            )
            assert "spend cap" in output
    assert 8 <= len(server.keys) <= 9
    assert place.status()["usd_billed"] == pytest.approx(0.01 * len(server.keys))


def test_a_readiness_probe_that_fails_counts_too(place):
    place.furnish(clips=1, questions=1)
    probes = [http(completion(finish=finish, **BILL)) for finish in ("error", "stop")]
    with talker(lambda key: http(completion(**BILL)), probe=lambda: probes.pop(0)) as server:
        place.run(f"--base-url={server.url}", "--no-canary")
    assert place.status()["usd_billed"] == 0.03


def test_a_canarys_replies_count_once_even_if_it_is_killed(place):
    place.furnish(clips=1, questions=2)
    paid = Fault(containing="What falls", body=completion(**BILL))
    with ScriptedServer(faults=[Fault(containing="part 1", hang=True, times=1), paid]) as server:
        started = place.start(f"--base-url={server.url}")
        started.until(lambda: money_of(place.out).billed and len(server.requests) == 3)
        started.send_signal(signal.SIGKILL)
        started.wait()
        assert place.status()["usd_billed"] == 0.01
        place.run(f"--base-url={server.url}")
    answered = sum("What falls" in request.text for request in server.requests) - 1
    assert answered == 3  # one before the kill, then the other question and the repeat
    assert place.status()["usd_billed"] == 0.03


@pytest.mark.parametrize(
    ("flags", "calls"), [((), 1), (("--no-canary",), 1), (("--no-canary", "--shards=2"), 2)]
)
def test_a_cap_is_refused_when_anothers_server_states_no_cost(place, flags, calls):
    place.furnish(clips=2, questions=3)
    with talker(lambda key: http(completion(usage={"prompt_tokens": 900}))) as server:
        output = place.run(f"--base-url={server.url}", "--spend-cap=5", *flags, status=2)
    assert "cannot be kept" in output
    assert 1 <= len(server.keys) <= calls


def test_an_unknown_cost_is_shown_as_unknown(place):
    place.furnish(clips=1, questions=1)
    with talker(lambda key: http(completion())) as server:
        output = place.run(f"--base-url={server.url}") + place.cliphive("status", "run")[0]
    assert "$0" not in output
    assert "cost unknown" in output
    assert output.count("Spent: an unknown amount") == 2
    assert place.status()["usd_billed"] is None


def test_our_own_server_is_known_to_be_free(place):
    place.furnish(clips=1, questions=2)
    assert "cost $0 " in place.run(place.serve_cmd(), "--spend-cap=0.01")
    assert place.status()["usd_billed"] == 0


async def test_a_service_is_told_too(place):
    place.furnish(clips=1, questions=2)
    with talker(lambda key: http(completion())) as server:
        settings = {"questions": "questions.json", "strategy": "direct", "base_url": server.url}
        async with open_runner(Experiment.load(spend_cap=1, **settings)) as runner:
            assert runner.statistics().usd == 0
            with pytest.raises(CostUnknown):
                await runner.analyze("clips/clip00.mp4")
            assert math.isnan(runner.statistics().usd)
    assert len(server.keys) == 1


async def test_calls_with_no_bill_count_at_the_highest_price_even_if_they_came_first():
    records = []
    spend = Spend(Recorder(records.append), cap=10.0)
    spend.needs_prices = True
    spend.charge_failed(Usage())
    spend.charge_abandoned()
    assert not spend.is_known
    spend.charge(Usage(cost=0.25))
    spend.charge(Usage())
    assert (spend.spent, spend.is_known) == (1.0, True)
    money = Money()
    for record in (*records, Spent(usd=0.25, estimated=False, call=True).record()):
        money.add(record)
    assert (money.estimated, money.total) == (0.75, 1.0)


async def test_a_sharers_abandoned_calls_count_at_its_own_price_and_no_other_tenants():
    pool = Spend(Recorder())
    pool.needs_prices = True
    pool.charge(Usage(cost=1.0))
    own = pool.new_for_sharer(Recorder())
    own.charge_abandoned()
    assert not own.is_known
    own.charge(Usage(cost=0.25))
    assert (own.spent, own.is_known) == (0.5, True)


@pytest.mark.parametrize(
    ("probe", "failures"), [(None, MOST_UNPRICED_FAILURES), (0.01, MOST_UNPRICED_FAILURES), (0.0002, 44)]
)
async def test_failures_that_never_show_a_price_do_not_go_on_under_a_cap(probe, failures):
    spend, attempts = Spend(Recorder(), cap=1.0), 0
    spend.needs_prices = True
    spend.charge_probe(Usage(cost=probe))
    with pytest.raises(CostUnknown):
        for attempts in range(1, 100):  # noqa: B007
            async with spend.paying():
                await anyio.lowlevel.checkpoint()
                spend.charge_failed(Usage())
    assert attempts == failures + 1


def test_readiness_probes_are_held_to_the_cap(place):
    place.furnish(clips=1, questions=1)
    failing = http(completion(finish="error", **BILL))
    with talker(lambda key: failing, probe=lambda: failing) as server:
        place.run(f"--base-url={server.url}", "--no-canary", "--spend-cap=0.025", status=3)
    assert place.status()["usd_billed"] == 0.02


def test_calls_in_flight_at_a_kill_count_against_the_cap(place):
    place.furnish(clips=4, questions=2)
    priced = '{"choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}], "usage": {"cost": 0.1}}'
    faults = [Fault(containing="What falls", body=priced, times=1), Fault(containing="What falls", hang=True)]
    flags = ("--no-canary", "--spend-cap=0.6")
    with ScriptedServer(faults=faults) as server:
        started = place.start("--base-url", server.url, *flags)
        started.until(lambda: server.in_flight == 4)
        started.kill()
        started.wait()
        assert place.status()["usd_estimated"] == pytest.approx(0.4)
        server.requests.clear()
        assert "spend cap" in place.run("--base-url", server.url, *flags, status=3)
        assert not server.requests

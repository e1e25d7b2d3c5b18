"""The model of vLLM's scheduler agrees with the real one, and the limiter does well on it."""

import random
import sys
from dataclasses import replace

import pytest

from benchmarks import harness, real
from cliphive.actors.limiter import Budget
from tools import vllm_cpu

from tests.support.scheduler import Job, Machine, in_order, limited, simulate

SMALL = Machine(kv_tokens=40 * 128, block_tokens=128, max_sequences=64)
TRACED = Job(clips=0, questions=0, prefix_tokens=1100, tail_tokens=190, output_tokens=2)
# The clip of each request, sent one at a time, and the prompt tokens that real vLLM 0.28.0 then computed.
TRACES = {
    "clip by clip": ([0, 0, 0, 1, 1, 1, 2, 2, 2], 5466),
    "three clips in turn": ([0, 1, 2] * 3, 5466),
    "six clips in turn": ([0, 1, 2, 3, 4, 5] * 2, 15480),
    "mixed": ([0, 1, 2, 3, 0, 4, 1, 1, 3, 0, 2, 4, 3, 0], 12172),
}


@pytest.mark.parametrize("trace", TRACES)
def test_the_model_computes_what_real_vllm_did(trace):
    clips, computed = TRACES[trace]
    assert simulate(SMALL, in_order, TRACED, 1, clips).computed == computed


def computed_by(address, clips):
    harness.ask("POST", f"{address}/reset_prefix_cache")
    before = real.counters(address)
    for number, clip in enumerate(clips):
        prefix = random.Random(clip).choices(range(100, 9000), k=TRACED.prefix_tokens)
        tail = random.Random(1000 + number).choices(range(100, 9000), k=TRACED.tail_tokens)
        body = {"model": "tiny", "prompt": prefix + tail, "max_tokens": 2, "ignore_eos": True}
        harness.ask("POST", f"{address}/v1/completions", body)
    counted = real.counters(address) - before
    return counted["prompt_tokens"] - counted["cached_tokens"]


@pytest.mark.vllm
@pytest.mark.timeout(1200)
def test_real_vllm_still_computes_that():
    command = [sys.executable, vllm_cpu.__file__, "serve", "--num-gpu-blocks-override", 41]
    with harness.server(command, {"VLLM_SERVER_DEV_MODE": "1"}) as address:
        for clips, computed in TRACES.values():
            assert computed_by(address, clips) == computed


def attached(machine):
    return Budget(kv_tokens=machine.kv_tokens, block_tokens=machine.block_tokens, decode_ahead=4)


GPU = Machine(kv_tokens=40_000, block_tokens=128)
JOBS = {
    "at once": Job(clips=16, questions=8, prefix_tokens=6000, tail_tokens=80, output_tokens=20, at_once=8),
    "in turn": Job(clips=16, questions=4, prefix_tokens=6000, tail_tokens=80, output_tokens=20),
}


@pytest.mark.parametrize("name", JOBS)
def test_with_no_setting_the_limiter_matches_the_best_fixed_concurrency(name):
    job = JOBS[name]
    tuned = simulate(GPU, limited, job, attached(GPU))
    fixed = [simulate(GPU, limited, job, Budget(sequences=size, fixed=True)) for size in (4, 16, 64)]
    assert tuned.seconds <= 1.05 * min(outcome.seconds for outcome in fixed)
    assert (tuned.computed, tuned.preemptions) == (job.least_computed(GPU.block_tokens), 0)


def test_too_much_concurrency_evicts_clips_between_turns():
    job = JOBS["in turn"]
    crowded = simulate(GPU, limited, job, Budget(sequences=64, fixed=True))
    assert crowded.computed > 2 * job.least_computed(GPU.block_tokens)


def test_an_estimate_of_half_the_truth_costs_only_the_first_clips():
    def wasted(clips):
        job = replace(JOBS["in turn"], clips=clips, guess=0.5)
        return simulate(GPU, limited, job, attached(GPU)).computed - job.least_computed(GPU.block_tokens)

    assert wasted(48) == wasted(24) > 0


def test_long_replies_preempt_far_less_than_with_no_kv_budget():
    job = Job(clips=10, questions=6, prefix_tokens=512, tail_tokens=30, output_tokens=400, at_once=6)
    unlimited = simulate(SMALL, limited, job, Budget(sequences=64, fixed=True))
    assert 4 * simulate(SMALL, limited, job, attached(SMALL)).preemptions < unlimited.preemptions


def test_no_call_waits_past_a_proxy_limit_however_large_the_cache():
    roomy = Machine(kv_tokens=2_000_000, block_tokens=512)
    job = Job(clips=80, questions=1, prefix_tokens=12_000, tail_tokens=80, output_tokens=2)
    assert simulate(roomy, limited, job, Budget(sequences=256, batched_tokens=2048)).longest_silence < 30
    assert simulate(roomy, limited, job, Budget(sequences=256, fixed=True)).longest_silence > 100

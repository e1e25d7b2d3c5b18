"""The canary tells sound servers from unsound ones, for any profile, strategy and clip."""

import json

import pytest

from cliphive.runner.testing import Fault, ScriptedServer

from .test_canary import ASKED, LOOP, profile, results
from tests.support.clips import make_clip

ARRIVES, FITS, FORMAT = "the whole prompt arrives", "prompt plus max_tokens fits", "the format holds"
QWEN = {"kind": "vllm", "model": "Qwen/Qwen3-VL-8B-Instruct", "frame_tokens": None}
BY_CHUNKS = """
async def chunks(clip):
    starts = range(0, int(clip.duration), 5)
    notes = [(await clip.say("Describe.", clip.video(start, start + 5))).text for start in starts]
    await clip.interview(notes=" ".join(notes), times=[0.0, 1.0])
"""


class Counting(ScriptedServer):
    """Its prompt tokens are a function of the request's text tokens and of its number of images."""

    def __init__(self, count, **script):
        super().__init__(**script)
        self._count = count

    def complete(self, request, fault):
        tokens = self._count(sum(len(text) // 4 for text in request.texts), len(request.media))
        return super().complete(request, fault) | {"usage": tokens and {"prompt_tokens": tokens}}


@pytest.fixture
def place(place):
    place.furnish(clips=1)
    (place.folder / "own.py").write_text(BY_CHUNKS)
    return place


def canary(place, server, *flags, status=0):
    with server:
        return place.run("--base-url", server.url, *flags, verb="canary", status=status)


def failed(output):
    return [name for name, result in results(output).items() if result == "failed"]


def add_clip(place, name, seconds, **options):
    make_clip(place.folder / "clips" / f"{name}.mp4", seconds, seed=seconds, **{"fps": 2} | options)


@pytest.mark.parametrize("with_profile", [False, True])
@pytest.mark.parametrize("frames_kept", [7, 4, 1, 0])
def test_a_server_that_drops_the_oldest_frames_fails(place, frames_kept, with_profile):
    if with_profile:
        profile(place, "lenient_canary = true")
    sound = ScriptedServer(kind="ollama")
    whole = canary(place, sound).partition(f"{ARRIVES}: ")[2].split()[0]
    context = int(whole.replace(",", "")) - 70 * (8 - frames_kept)
    output = canary(place, ScriptedServer(kind="ollama", context=context), status=4)
    assert failed(output)[0] == ARRIVES
    assert "OLLAMA_CONTEXT_LENGTH" in output


@pytest.mark.parametrize(
    ("count", "result"),
    [
        (lambda text, images: min(2048, 400 + 430 * images), "failed"),
        (lambda text, images: min(1000, 400 + 430 * images), "failed"),
        (lambda text, images: text + 258 * min(images, 5), "failed"),
        (lambda text, images: text + 258 * ((images + 1) // 2), "failed"),
        (lambda text, images: text + min(258 * images, 258 * 8 - 60), "failed"),
        (lambda text, images: text + 258 * min(images, 1), "failed"),
        (lambda text, images: text + sum((900, 950, 800, 990, 870, 910, 940, 60)[:images]), "warning"),
        (lambda text, images: -(-text // 16) * 16, "not checked"),
        (lambda text, images: text + 85 * images, "ok"),
        (lambda text, images: 400 + 85 * images, "ok"),
        (lambda text, images: text + (2900 if images == 1 else 729 * images), "ok"),
        (lambda text, images: text, "not checked"),
        (lambda text, images: 100, "not checked"),
        (lambda text, images: 0, "not checked"),
        (lambda text, images: None, "not checked"),
    ],
)
def test_only_a_count_that_shows_a_loss_fails(place, count, result):
    output = canary(place, Counting(count), status=4 if result == "failed" else 0)
    assert results(output)[ARRIVES] == result


def test_a_count_that_leaves_out_cached_tokens_shows_nothing(place):
    class Uncached(ScriptedServer):
        def complete(self, request, fault):
            completion = super().complete(request, fault)
            usage = completion["usage"]
            usage["prompt_tokens"] -= usage.pop("prompt_tokens_details")["cached_tokens"]
            return completion

    profile(place)
    assert results(canary(place, Uncached()))[ARRIVES] == "not checked"


@pytest.mark.parametrize(("kind", "status", "result"), [("plain", 0, "warning"), ("vllm", 4, "failed")])
def test_frames_that_cost_nothing_fail_only_a_server_that_counts_them(place, kind, status, result):
    profile(place)
    output = canary(place, ScriptedServer(kind=kind, faults=[Fault(token_scale=0)]), status=status)
    assert results(output)["video tokens are as expected"] == result


@pytest.mark.parametrize(("scale", "status", "result"), [(2, 0, "warning"), (0.4, 4, "failed")])
def test_a_lenient_profile_forgives_tiled_frames_but_not_shrunken_ones(place, scale, status, result):
    profile(place, "lenient_canary = true")
    output = canary(place, ScriptedServer(kind="llama", faults=[Fault(token_scale=scale)]), status=status)
    assert results(output)["video tokens are as expected"] == result


@pytest.mark.parametrize(
    "script", [QWEN, QWEN | {"version": "0.35.0"}, {}], ids=["list", "images", "generic"]
)
@pytest.mark.parametrize(
    ("seconds", "fps", "size"),
    [
        (0.1, 10, (160, 96)),
        (2, 1, (160, 96)),
        (3, 1, (32, 32)),
        (5, 1, (96, 320)),
        (10, 1, (640, 360)),
        (7, 3, (160, 96)),
        (1.25, 60, (160, 96)),
        (120, 1, (160, 96)),
    ],
)
def test_a_sound_server_passes_on_any_clip(place, script, seconds, fps, size):
    add_clip(place, "clip00", seconds, fps=fps, size=size)
    found = results(canary(place, ScriptedServer(**script)))
    assert set(found.values()) == {"ok", "not checked"}
    assert found[ARRIVES] == "ok" or seconds * fps < 4


@pytest.mark.parametrize("layout", ["{}", "```json\n{}\n```"])
def test_json_that_ended_by_itself_is_no_loop(place, layout):
    box = {"t": 0.5, "box": [100, 100, 200, 200]}
    entities = [
        {"id": f"vehicle_{name}", "first_seen": 0, "last_seen": 1, "boxes": [box] * 3} for name in "BCD"
    ]
    table = layout.format(json.dumps({"entities": entities}, indent=2))
    server = ScriptedServer(reply=lambda request: None if ASKED in request.question else table)
    assert not failed(canary(place, server, "--strategy=staged"))


@pytest.mark.parametrize("strategy", ["direct", "chunked"])
def test_repetition_in_a_reply_that_ended_well_only_warns(place, strategy):
    reply = {"status": "observed", "value": "rain", "reason": LOOP, "keep": [0.5], "notes": LOOP}
    output = canary(place, ScriptedServer(reply=lambda _: reply), f"--strategy={strategy}")
    assert results(output)["nothing is truncated or looping"] == "warning"


@pytest.mark.parametrize("lenient", ["true", "false"])
@pytest.mark.parametrize("text", ["Hm", '{"status": "observed", "value": "drizzle"}'])
def test_a_model_with_no_usable_reply_fails(place, text, lenient):
    profile(place, f"lenient_canary = {lenient}")
    output = canary(place, ScriptedServer(faults=[Fault(text=text)]), status=4)
    assert failed(output) == [FORMAT]
    assert "no reply can be used" in output


def test_a_run_of_tables_alone_fails_when_none_is_usable(place):
    server = ScriptedServer(faults=[Fault(text="Hm")])
    assert failed(canary(place, server, "--strategy=staged", "--stage0-only", status=4)) == [FORMAT]
    measuring = "--strategy=staged", "--stage0-only", "--monitor-rate=1", "--out=free"
    assert not failed(canary(place, ScriptedServer(faults=[Fault(text="Hm")]), *measuring))


def test_one_wrong_word_for_the_only_question_is_no_verdict(place):
    place.furnish(clips=2, questions=1)
    wrong = Fault(containing=ASKED, times=1, text='{"status": "observed", "value": "drizzle"}')
    assert results(canary(place, ScriptedServer(faults=[wrong])))[FORMAT] == "ok"


@pytest.mark.parametrize(("text", "status"), [('{"status": "observed", "value": "rain"}', 0), ("Hm", 4)])
def test_text_in_the_reasoning_alone_names_the_flag(place, text, status):
    body = {"choices": [{"message": {"content": None, "reasoning": text}, "finish_reason": "stop"}]}
    output = canary(place, ScriptedServer(faults=[Fault(containing=ASKED, body=body)]), status=status)
    assert "--reasoning-parser" in output
    assert "--decoding schema" not in output


@pytest.mark.parametrize("kind", ["vllm", "llama"])
@pytest.mark.parametrize("strategy", ["own.py:chunks", "chunked"])
def test_the_repeat_is_a_request_that_the_strategy_sent(place, kind, strategy):
    profile(place)
    add_clip(place, "clip00", 20)
    flags = f"--strategy={strategy}", "--chunk-seconds=5"
    assert results(canary(place, ScriptedServer(kind=kind), *flags))["the prefix cache hits"] == "ok"
    uncached = ScriptedServer(kind=kind, prefix_cache=False)
    assert failed(canary(place, uncached, *flags, status=4)) == ["the prefix cache hits"]


def test_a_sound_canary_costs_a_repeat_and_three_tokens(place):
    canary(place, server := ScriptedServer())
    limits = [request.body["max_tokens"] for request in server.requests if ASKED in request.question]
    assert limits == [1024] * (3 + 1) + [1] * 3


def wordy(request):
    return None if ASKED in request.question else {"keep": [], "notes": " ".join(map(str, range(100, 250)))}


@pytest.mark.parametrize("strategy", ["own.py:chunks", "chunked"])
@pytest.mark.parametrize(("kind", "check"), [("vllm", FITS), ("plain", FITS), ("ollama", ARRIVES)])
def test_a_longer_video_is_tried_even_after_a_pass_on_a_shorter(place, strategy, kind, check):
    add_clip(place, "clip00", 15)
    flags = f"--strategy={strategy}", "--chunk-seconds=5", "--max-tokens=256", "--keep=notes"
    with ScriptedServer(kind=kind, context=2048, reply=wordy) as server:
        place.run("--base-url", server.url, *flags, verb="canary")
        add_clip(place, "clip01", 100)
        add_clip(place, "clip02", 15)
        output = place.run("--base-url", server.url, *flags, status=4)
    assert "on clip clip01" in output
    assert failed(output) == [check]


@pytest.mark.parametrize("frames", [1, 8])
@pytest.mark.parametrize(("kind", "check"), [("vllm", FITS), ("plain", FITS), ("ollama", ARRIVES)])
def test_writers_that_happen_to_be_brief_do_not_hide_an_overflow(place, kind, check, frames):
    place.inputs.append(f"--keep-frames={frames}")
    add_clip(place, "clip00", 300, fps=1)
    output = canary(place, ScriptedServer(kind=kind, context=3000), "--strategy=chunked", status=4)
    assert failed(output) == [check]
    assert "--keep-bytes" in output
    cured = "--strategy=chunked", "--keep-bytes=2000", "--out=other"
    assert not failed(canary(place, ScriptedServer(kind=kind, context=3000), *cured))


def test_a_smaller_clip_does_not_hide_that_the_worst_is_refused_for_its_length(place):
    add_clip(place, "long", 60)
    refusal = json.dumps({"error": {"message": "This model's maximum context length is 4096 tokens."}})

    class Short(ScriptedServer):
        def _fault_for(self, request):
            is_refused = len(request.media) > 8 and "What falls" in request.question
            return Fault(status=400, body=refusal) if is_refused else Fault()

    assert "prompt plus max_tokens fits" in failed(canary(place, Short(), "--strategy=staged", status=4))


def test_clips_that_a_filter_withholds_fail_no_canary_and_are_asked_once(place):
    for seconds in (40, 60):
        add_clip(place, f"long{seconds}", seconds)

    class Filtering(ScriptedServer):
        def _fault_for(self, request):
            return Fault(text="", finish_reason="content_filter") if len(request.media) > 8 else Fault()

    with Filtering() as server:
        for verb in ("canary", "canary", "run"):
            place.run("--base-url", server.url, verb=verb)
    whole = [len(each.media) for each in server.requests if each.body.get("max_tokens") != 1]
    assert [whole.count(frames) for frames in (20, 30)] == [3, 3]
